//! A secret value reaches no log, metric or answer of the server.

use super::Served;
use crate::fleet::Fleet;
use crate::scene::until;
use crate::stock::{config_map, deployment, secret};

const OLD: &str = "first-sesame";
const NEW: &str = "second-sesame";

#[test]
fn no_value_is_logged_counted_or_served_through_a_rotation_and_a_refusal() {
    let fleet = Fleet::new(1, "");
    let copy = config_map("flags", &format!("pg://shop:{OLD}@db"));
    fleet.declare([&secret("db", OLD), &copy]);
    let mut served = Served::start(fleet);
    let mut seen = String::new();
    let mut look = |served: &Served| {
        for path in [
            "/metrics",
            "/api/board",
            "/api/release?app=shop&target=t1",
            "/api/history?app=shop",
        ] {
            seen += &served.get(path);
        }
    };
    served.settles_at("ready");

    served.declare([&secret("db", NEW), &copy]);
    served.push("Rotate the password");
    until("it is rotated", || {
        served.live("secret/db -n NS-t1")["data"]["password"] == "c2Vjb25kLXNlc2FtZQ=="
    });
    served.settles_at("ready");

    served.run("pause").succeeds();
    served.declare([&secret("db", NEW), &config_map("flags", "none")]);
    served.push("Remove the last copy");
    until("the change is shown", || {
        served
            .get("/api/release?app=shop&target=t1")
            .contains("pg://shop:(hidden)@db")
    });
    look(&served);

    let mut invalid = deployment("web", "1");
    invalid["spec"]["template"]["spec"]["containers"][0]["imagePullPolicy"] = NEW.into();
    served.declare([&secret("db", NEW), &invalid]);
    served.run("resume").succeeds();
    served.push("Paste it into the wrong field");
    served.server.says("imagePullPolicy");
    look(&served);

    seen += &served.server.interrupt().all();
    assert!(
        !seen.contains("sesame") && !seen.contains("c2Vjb25k"),
        "{seen}"
    );
}
