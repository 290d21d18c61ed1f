//! A commit reads nothing of the server's but what its operator has allowed.

use super::{Served, TOKEN};
use crate::fleet::Fleet;
use crate::scene::until;
use crate::stock::{config_map, documents};

const MARKER: &str = "seen-from-outside";

/// Waits until the board gives this reason, and holds that nothing shows `value`.
#[track_caller]
fn is_refused(served: &Served, reason: &str, value: &str) {
    until(&format!("the board says {reason}"), || {
        served.get("/api/board").contains(reason)
    });
    let shown = [served.get("/api/board"), served.levels(1)].concat();
    assert!(!shown.contains(value), "{shown}");
}

#[test]
fn a_secret_comes_from_an_allowed_variable_and_never_from_the_servers_token() {
    let fleet = Fleet::new(1, "secrets: {word: {env: SHOP_WORD}}");
    let flags = documents([&config_map("shop-flags", "${{ secrets.word }}")]);
    fleet.source(&flags);
    let served = Served::start_with(fleet, "--allow-env SHOP_* --allow-env *_TOKEN", |command| {
        command.envs([("SHOP_WORD", "allowed-word"), ("OTHER_WORD", MARKER)]);
    });
    until("the allowed one is there", || {
        served.levels(1) == "allowed-word"
    });

    for (old, new, value) in [
        ("SHOP_WORD", "OTHER_WORD", MARKER),
        ("OTHER_WORD", "REGATTA_TOKEN", TOKEN),
    ] {
        served.edit(old, new);
        // A new version, whose failure can be told from the last one's by the file's name.
        served.source("");
        _ = std::fs::remove_file(served.folder().join(format!("app/{old}.yaml")));
        let more = documents([&config_map("more", new)]);
        served.write("app/more.yaml", &more);
        served.write(&format!("app/{new}.yaml"), &flags);
        served.push("Take another variable");
        is_refused(
            &served,
            &format!("{new}.yaml:2: `secrets.word` is not set"),
            value,
        );
        assert_eq!(served.levels(1), "allowed-word");
    }
}

#[test]
fn a_link_into_the_state_folder_is_shown_and_changes_nothing() {
    let mut served = Served::start(Fleet::new(1, ""));
    served.settles_at("ready");
    let outside = documents([&config_map("outside", MARKER)]);
    served.write("state/outside.yaml", &outside);
    let folder = served.folder();
    std::os::unix::fs::symlink(
        folder.join("state/outside.yaml"),
        folder.join("app/link.yaml"),
    )
    .unwrap();
    served.push_level("one", "two");

    is_refused(&served, "app/link.yaml leads out of the checkout", MARKER);
    assert_eq!(served.levels(1), "one");
    assert!(served.live("configmap/outside -n NS-t1").is_null());
    assert!(!served.server.so_far().stderr.contains(MARKER));
}
