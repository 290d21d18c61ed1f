//! A revision keeps its images, and a tag moves only when that is asked for.

use std::net::{TcpListener, UdpSocket};

use super::site::Site;
use crate::scene::run;

fn web(keys: &str) -> String {
    format!("services:\n  web: {{{keys}}}\n")
}

/// An image that is `lab/web:1` with a file that holds `word`.
pub fn write_dockerfile(site: &Site, word: &str) {
    site.scene.write("image/word", word);
    site.scene
        .write("image/Dockerfile", "FROM lab/web:1\nCOPY word /word\n");
}

#[test]
fn a_tag_that_moved_upgrades_a_service_only_with_pull() {
    let site = Site::shared();
    let served = || site.output_in("NS-web-1", "cat /www/index.html");
    site.docker("tag lab/web:1 NS:latest").succeeds();
    site.apply(&web("image: NS"));

    site.docker("tag lab/web:2 NS:latest").succeeds();
    let unrelated = web("image: NS, hostname: other");
    site.apply(&unrelated);
    assert_eq!(served(), "1\n");

    site.apply_with(&unrelated, "--pull").says("image-id");
    assert_eq!(served(), "2\n");
}

#[test]
fn the_newest_local_build_reaches_a_host_and_a_rollback_needs_the_one_before() {
    let site = Site::remote();
    let build = |host, word| {
        write_dockerfile(&site, &format!("{word} NS"));
        site.docker_on(host, "build --tag NS image").succeeds();
    };
    let runs = |word| site.output_in("NS-web-1", "cat /word").starts_with(word);
    build(2, "stale");
    build(1, "first");
    site.apply(&web("image: NS")).says("goes to box-2");
    assert!(runs("first"));
    let first = site.inspect("NS-web-1")["Image"]
        .as_str()
        .unwrap()
        .to_owned();

    build(1, "second");
    site.apply(&web("image: NS"));
    assert!(runs("second"));

    for host in [1, 2] {
        site.docker_on(host, &format!("rmi {first}")).succeeds();
    }
    let before = site.inspect("NS-web-1")["State"].clone();
    site.regatta("rollback --yes")
        .exits(1)
        .says("no longer on any host");
    assert_eq!(site.inspect("NS-web-1")["State"], before);
}

#[test]
fn what_the_file_builds_reaches_a_remote_host_without_a_registry() {
    let site = Site::remote();
    for word in ["one", "two"] {
        write_dockerfile(&site, word);
        site.apply(&web("build: image")).says("building web");
        assert_eq!(site.output_in("NS-web-1", "cat /word"), word);
    }
}

#[test]
fn a_build_is_for_the_hosts_whatever_platform_the_shell_prefers() {
    let site = Site::shared();
    write_dockerfile(&site, "one");
    site.apply(&web("build: image"));
    write_dockerfile(&site, "two");
    let mut plan = site.prepared("plan --exit-code");
    run(plan.env("DOCKER_DEFAULT_PLATFORM", "linux/riscv64"), "")
        .exits(3)
        .says("image-id");
}

#[test]
fn a_missing_image_is_refused_with_its_line() {
    // Connecting a datagram socket sends nothing, and tells by which address the host knows us.
    let route = UdpSocket::bind("0.0.0.0:0").unwrap();
    route.connect("10.231.0.1:1").unwrap();
    let registry = TcpListener::bind((route.local_addr().unwrap().ip(), 0)).unwrap();
    let image = format!("{}/absent:1", registry.local_addr().unwrap());
    std::thread::spawn(move || registry.incoming().for_each(drop));

    let site = Site::shared();
    site.refuses(&web(&format!("image: '{image}'")))
        .says("compose.yaml:2")
        .says(&format!("the image {image} cannot be pulled"));
    site.refuses(&web(&format!("image: '{image}', pull_policy: never")))
        .says("may not be pulled");
    site.refuses(&web(
        "image: 'lab/web:1', platform: wasi/wasm, pull_policy: never",
    ))
    .says("`platform` is wasi/wasm");
}
