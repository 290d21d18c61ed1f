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

#[test]
fn the_name_alone_finds_a_release_to_read_but_not_to_destroy() {
    let site = Site::shared();
    site.apply("services:\n  web: {image: 'lab/web:1'}\n");
    std::fs::remove_file(site.scene.folder().join("compose.yaml")).unwrap();
    let bare = |line| crate::scene::run(&mut site.scene.bare(line), "");
    bare("status --app NS").succeeds().says("ready");
    bare("destroy --app NS --yes").exits(2).says("--host");
}
