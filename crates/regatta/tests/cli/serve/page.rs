//! The web page, in a real browser.

use fantoccini::key::Key;
use serde_json::Value;

use super::browser::{Browser, Screen};
use super::{READ_TOKEN, Served, TOKEN};
use crate::fleet::Fleet;
use crate::scene::until;
use crate::stock::{config_map, secret};

const GATED: &str =
    "rollout: {waves: [{name: first, where: env=staging}, {name: rest, approval: true}]}";
const MARKUP: &str = "<img src=x onerror=document.title=1><u>hello</u>";

impl Browser {
    /// `view` is what the address has after its `#`.
    #[track_caller]
    fn visit(&self, served: &Served, view: &str) {
        self.sign_in(&format!("{}/#{view}", served.url), TOKEN);
    }

    #[track_caller]
    fn has_no(&self, selector: &str) {
        let found = self.eval(&format!("document.querySelector('{selector}')?.outerHTML"));
        assert_eq!(found, Value::Null);
    }

    /// In the page, and in every answer of the kinds that the page has asked for.
    #[track_caller]
    fn was_never_sent(&self, served: &Served, values: &[&str]) {
        let asked = self.eval("performance.getEntriesByType('resource').map((it) => it.name)");
        let paths = (asked.as_array().unwrap().iter())
            .filter_map(|url| url.as_str()?.strip_prefix(&served.url))
            .filter(|path| path.starts_with("/api/") && path.contains('?'));
        let mut texts: Vec<_> = paths.map(|path| served.get(path)).collect();
        assert!(!texts.is_empty());
        texts.push(served.get("/api/board"));
        texts.push(self.eval("document.body.outerHTML").to_string());
        for text in texts {
            assert!(!values.iter().any(|it| text.contains(it)), "{text}");
        }
    }
}

#[test]
fn signing_in_opens_the_link_that_was_asked_for_and_keeps_no_token() {
    let browser = Browser::start(Screen::Desktop);
    let served = Served::start(Fleet::new(1, ""));
    let link = format!("{}/#app=shop&target=t1", served.url);
    browser.open(&link);
    browser.fill("[name=token]", "wrong");
    browser.click("#sign-in", "Sign in");
    browser.shows("#sign-in", "not a token of this server");
    browser.has_no("main");

    browser.sign_in(&link, TOKEN);
    browser.shows("#objects", "shop-flags");
    let kept = browser.eval("[location, localStorage, document.forms[0].token.value]");
    assert!(!kept.to_string().contains(TOKEN));
    assert_eq!(browser.eval("document.cookie"), "");

    browser.open("about:blank");
    browser.open(&link);
    browser.click(".masthead", "Sign out");
    browser.shows("#sign-in", "Sign in");
    assert_eq!(browser.eval("fetch('.').then((it) => it.status)"), 401);
}

#[test]
fn drift_commits_and_leftovers_appear_without_a_reload() {
    let browser = Browser::start(Screen::Desktop);
    let fleet = Fleet::on("c1", "1");
    fleet.describe(1, "shop: APP, old: APP", "");
    let served = Served::start(fleet);
    served.settles_at("ready ready");
    browser.visit(&served, "app=shop&target=t1");

    let patch = r#"patch configmap/shop-flags -n NS-t1 -p {"data":{"level":"edited"}}"#;
    served.kubectl(patch).succeeds();
    browser.has_cell("shop on t1: drifted");
    browser.shows("#drift", "edited → one (drift: set by kubectl-patch)");

    served.describe(1, "shop: APP", "");
    let id = served.push_level("one", "two");
    browser.shows("#source", "Go to two");
    browser.shows("#history", &id[..7]);
    browser.shows("#leftovers", "old in namespace");

    served.describe(1, "shop: APP", "rolout: {}");
    served.push("Misspell a key");
    browser.shows("#trouble", "Misspell a key");
    browser.shows("#trouble", "rolout");
    browser.shows("#source", "Go to two");
}

#[test]
fn a_release_is_opened_and_paused_by_keys_alone() {
    let browser = Browser::start(Screen::Desktop);
    let served = Served::start(Fleet::new(2, ""));
    served.settles_at("ready ready");
    browser.visit(&served, "");
    browser.press("/");
    browser.has_focus_on("Filter apps");
    browser.press(&(Key::Tab + &Key::Tab));
    browser.has_focus_on("shop on t1: ready");
    browser.press(&Key::Home);
    browser.has_focus_on("shop");
    browser.press(&(Key::Right + &Key::Right));
    browser.has_focus_on("shop on t2: ready");

    browser.press(&Key::Enter);
    browser.has_focus_on("shop → t2");
    browser.press(&Key::Tab.repeat(4));
    browser.has_focus_on("Pause");
    browser.press(&Key::Enter);
    browser.press(&format!("sale{}", Key::Enter));
    browser.shows("#pauses", "sale");
    browser.has_focus_on("Pause");

    browser.press(&Key::Escape);
    browser.has_focus_on("shop on t2: ready, paused");
    browser.shows("#attention", "1 paused");
    served.push_level("one", "two");
    browser.has_focus_on("shop on t2: held");
}

#[test]
fn a_rollout_is_approved_rolled_back_paused_and_resumed() {
    let browser = Browser::start(Screen::Desktop);
    let served = Served::start(Fleet::new(2, GATED));
    let reaches = |levels| until(levels, || served.levels(2) == levels);
    let confirm = |button: &str| browser.click("dialog", button);
    let approve = || {
        let board = served.settles_at("ready held");
        let version = board["apps"][0]["version"].as_str().unwrap();
        let button = format!("Approve {version:.8}");
        browser.click("#waves", &button);
        button
    };
    browser.visit(&served, "app=shop");
    confirm(&approve());
    reaches("one one");
    // A commit would interrupt the revision that the rollback is to return to.
    served.settles_at("ready ready");

    served.push_level("one", "two");
    reaches("two one");
    browser.shows("#waves", "wave rest needs an approval");
    confirm(&approve());
    reaches("two two");
    served.settles_at("ready ready");

    browser.click(".buttons", "Roll back");
    browser.shows("dialog", "two → one");
    assert_eq!(served.levels(2), "two two");
    confirm("Roll back");
    reaches("one one");
    served.settles_at("held held");
    (served.run("history --target t1")).says("Ada via the web page");

    browser.click(".buttons", "Pause");
    browser.fill("[name=reason]", "looking into it");
    confirm("Pause");
    browser.shows("#notice", "Paused shop");
    served.run("status").says("looking into it");

    browser.click(".buttons", "Resume");
    confirm("Resume");
    reaches("two one");
}

#[test]
fn an_approval_does_not_cover_a_commit_that_came_after_it_was_shown() {
    let browser = Browser::start(Screen::Desktop);
    let served = Served::start(Fleet::new(2, GATED));
    let board = served.settles_at("ready held");
    let shown = board["apps"][0]["version"].as_str().unwrap();
    let button = format!("Approve {shown:.8}");
    browser.visit(&served, "app=shop");
    browser.click("#waves", &button);

    served.push_level("one", "two");
    until("the commit is out", || served.levels(2) == "two -");
    browser.click("dialog", &button);
    browser.shows("dialog [role=alert]", "nothing waits for that");
    served.settles_at("ready held");
    assert_eq!(served.levels(2), "two -");
}

#[test]
fn a_reader_is_offered_no_action() {
    let browser = Browser::start(Screen::Desktop);
    let served = Served::start(Fleet::new(2, GATED));
    served.settles_at("ready held");
    browser.sign_in(&format!("{}/#app=shop", served.url), READ_TOKEN);
    browser.shows(".masthead", "Read-only");
    browser.shows("#history", "now on t1");
    browser.has_no(".panel button");
    browser.click("#waves", "t2");
    browser.shows("#changes", "create ConfigMap");
    browser.has_no(".panel button");
}

#[test]
fn markup_from_a_commit_and_from_a_cluster_stays_text() {
    let browser = Browser::start(Screen::Desktop);
    let served = Served::start(Fleet::new(1, ""));
    served.settles_at("ready");
    browser.visit(&served, "app=shop&target=t1");

    // The API server quotes the label that it refuses.
    let mut flags = config_map("shop-flags", "one");
    flags["metadata"]["labels"]["note"] = MARKUP.into();
    served.declare([&flags]);
    served.push(MARKUP);
    browser.shows("#source", MARKUP);
    browser.shows(".callout", MARKUP);
    browser.has_no(r#"u, img[src="x"]"#);
}

#[test]
fn no_value_of_a_secret_reaches_the_browser() {
    const VALUES: [&str; 3] = ["first-sesame", "second-sesame", "edited-sesame"];
    let browser = Browser::start(Screen::Desktop);
    let fleet = Fleet::new(1, "");
    fleet.declare([&secret("db", VALUES[0])]);
    let served = Served::start(fleet);
    let encoded = VALUES.map(|it| base64::Engine::encode(&base64::prelude::BASE64_STANDARD, it));
    let spellings: Vec<_> = (encoded.iter().map(String::as_str).chain(VALUES)).collect();
    served.settles_at("ready");
    browser.visit(&served, "app=shop&target=t1");

    let patch = r#"patch secret/db -n NS-t1 -p {"stringData":{"password":"edited-sesame"}}"#;
    served.kubectl(patch).succeeds();
    browser.shows("#drift", "the value is secret");
    browser.was_never_sent(&served, &spellings);

    served.run("pause").succeeds();
    served.declare([&secret("db", VALUES[1])]);
    served.push("Change the password");
    browser.shows("#changes", "the value is secret");
    browser.was_never_sent(&served, &spellings);

    served.run("resume").succeeds();
    served.settles_at("ready");
    browser.click(".buttons", "Roll back");
    browser.shows("dialog", "the value is secret");
    browser.was_never_sent(&served, &spellings);
}

#[test]
fn on_a_dark_phone_it_is_dark_and_nothing_sticks_out() {
    let browser = Browser::start(Screen::DarkPhone);
    let served = Served::start(Fleet::new(2, GATED));
    served.settles_at("ready held");
    served.push(&"A subject that goes on and on. ".repeat(8));
    let fits = |part: &str| {
        let width = |it| browser.eval(&format!("document.querySelector('{it}').scrollWidth"));
        assert_eq!([width("html"), width(part)], [390, 390], "{part}");
    };
    browser.visit(&served, "");
    browser.has_cell("shop on t2: held");
    fits(".overview");
    let ground = "getComputedStyle(document.body).backgroundColor.match(/\\d+/g).map(Number)";
    assert_eq!(browser.eval(&format!("Math.max(...{ground}) < 40")), true);

    browser.eval("document.querySelector('#attention a').click()");
    browser.shows("#waves", "Approve");
    fits(".panel");
    browser.click("#waves", "t2");
    browser.shows("#changes", "create ConfigMap");
    fits(".panel");
}

mod node {
    use serde_json::json;

    use super::*;
    use crate::stock::deployment;

    #[test]
    fn a_crash_is_shown_with_its_log_as_text_and_without_its_secret() {
        let browser = Browser::start(Screen::Desktop);
        let fleet = Fleet::on("node", "1");
        fleet.describe(1, "shop: APP", "");
        let mut web = deployment("web", "1");
        let container = &mut web["spec"]["template"]["spec"]["containers"][0];
        container["envFrom"] = json!([{"secretRef": {"name": "db"}}]);
        let script = format!("echo '{MARKUP}' $password; exit 1");
        container["command"] = json!(["sh", "-c", script]);
        fleet.declare([&secret("db", "open-sesame"), &web]);
        let served = Served::start(fleet);

        browser.visit(&served, "app=shop&target=t1");
        browser.shows("#causes .log", MARKUP);
        browser.shows("#objects", "Deployment · 0/1");
        browser.has_no(r#"u, img[src="x"]"#);
        browser.was_never_sent(&served, &["open-sesame"]);
    }
}
