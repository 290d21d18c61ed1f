//! A Compose project from its first apply to its end.

use super::site::Site;

#[test]
fn a_project_is_applied_changed_rolled_back_and_destroyed() {
    let web = |tag| format!("services:\n  web: {{image: 'lab/web:{tag}'}}\n");
    let site = Site::shared();
    site.apply(&web(1)).says("run ");
    site.apply(&web(2)).says("lab/web:1 → 2");

    site.regatta("rollback --yes").succeeds();
    assert_eq!(site.inspect("NS-web-1")["Config"]["Image"], "lab/web:1");

    site.regatta("destroy --yes").succeeds();
    assert!(site.inspect("NS-web-1").is_null());
    site.docker("volume ls").succeeds().never_says(site.app());
}
