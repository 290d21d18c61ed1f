//! Releases behind the proxy, while requests keep coming.

use super::site::Site;
use super::traffic::{loses_nothing, serves};
use super::web::{checked, containers, fails, project, service, web};

const ROUTE: &str = "x-ports: ['a.test:8080/http']";

#[test]
fn updating_and_scaling_lose_no_request_and_need_no_reload() {
    let site = Site::on(&[4]);
    let replicas = |tag, count| web(tag, &format!("{ROUTE}, scale: {count}"));
    site.apply(&replicas("1", 1));
    let answers = loses_nothing(&site, &["a.test", "a.test/cgi-bin/echo"], || {
        site.apply(&replicas("1", 3)).never_says("reloads");
        site.apply(&replicas("2", 2)).says("replace (start-first)");
        site.apply(&replicas("2", 1)).never_says("reloads");
    });
    assert_eq!(answers, ["1", "2", "posted"]);
    assert_eq!(containers(&site), ["web-1 lab/web:2 running"]);
    let log = site.docker("logs regatta-proxy").all();
    assert_eq!(log.matches(r#""uri":"/load""#).count(), 1, "{log}");
}

#[test]
fn a_release_gets_no_request_if_it_crashes_nor_before_it_listens() {
    let site = Site::on(&[5]);
    let unchecked = |tag| project(&[service("web", tag, ROUTE)]);
    site.apply(&web("1", ROUTE));
    let answers = loses_nothing(&site, &["a.test"], || {
        fails(&site, &unchecked("crash"), "")
            .says("exit code 1")
            .says("cannot reach the database")
            .says("the old version is still serving");
        assert_eq!(containers(&site), ["web-1 lab/web:1 running"]);
        site.apply(&unchecked("slow"));
    });
    assert_eq!(answers, ["1", "slow"]);
}

#[test]
fn a_request_of_five_seconds_finishes_before_its_container_stops() {
    let site = Site::on(&[6]);
    let release = |number| web("busy", &format!("{ROUTE}, environment: [N={number}]"));
    site.apply(&release(1));
    let answers = loses_nothing(&site, &["a.test/cgi-bin/slow"], || {
        site.apply(&release(2)).says("replace (start-first)");
    });
    assert_eq!(answers, ["slow"]);
}

#[test]
fn a_route_goes_to_a_renamed_or_another_service_without_a_gap() {
    let site = Site::on(&[4]);
    let other_route = "x-ports: ['b.test:8080/http']";
    site.apply(&web("1", ROUTE));
    loses_nothing(&site, &["a.test"], || {
        site.apply(&project(&[checked("www", "2", ROUTE)]))
            .says("create Service www")
            .says("delete Service web")
            .never_says("reloads");
    });
    serves(&site, "a.test", "2");

    site.apply(&project(&[
        checked("api", "1", other_route),
        checked("www", "2", ROUTE),
    ]));
    // The slow service keeps the routes from changing until long after `www` is replaced.
    loses_nothing(&site, &["a.test", "b.test"], || {
        site.apply(&project(&[
            checked("api", "1", ROUTE),
            checked("late", "slow", ""),
            checked("www", "busy", other_route),
        ]))
        .never_says("reloads");
    });
    serves(&site, "a.test", "1");
    serves(&site, "b.test", "busy");
}

#[test]
fn an_old_container_that_is_started_again_gets_requests_on_its_own_port() {
    let site = Site::on(&[5]);
    let order = "deploy: {update_config: {order: stop-first}}";
    site.apply(&web("1", &format!("{ROUTE}, {order}")));
    let moved = web("crash", &format!("x-ports: ['a.test:9090/http'], {order}"));
    fails(&site, &moved, "").says("is running again");
    serves(&site, "a.test", "1");
}
