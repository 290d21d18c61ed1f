//! The step `check`, against a real Prometheus.

use std::time::{Duration, Instant};

use super::http::Site;
use super::{Flow, TOKEN};
use crate::access::ClosedPort;
use crate::workflow::prometheus::Prometheus;

fn check(url: &str, keys: &str) -> String {
    format!("check: {{url: '{url}', {keys}}}")
}

#[test]
fn every_series_has_to_be_within_the_bounds_and_no_data_is_no_pass() {
    let flow = Flow::new();
    let prometheus = Prometheus::start("errors{pod=\"a\"} 0.01\nerrors{pod=\"b\"} 0.5");
    let step = |keys| check(&prometheus.url(), keys);
    for (keys, message) in [
        (
            "query: errors, max: 0.1",
            r#"pod="b"} is 0.5, above the maximum 0.1"#,
        ),
        ("query: errors, min: 0.1", "is 0.01, below the minimum 0.1"),
        ("query: erors, max: 1", "the query gives no data"),
        ("query: 0/0, max: 1", "the value is NaN"),
        ("query: 1/0, max: 1, noData: pass", "inf, above the maximum"),
        ("query: 'errors[1m]', max: 1", "one number for each series"),
        (
            "query: sum(errors, max: 1, noData: pass",
            "Prometheus refuses the query",
        ),
        ("query: errors", "has no bound"),
        ("query: errors, max: 5%", "write a number"),
    ] {
        flow.fails(&[&step(keys)])
            .says("regatta.yaml:11")
            .says(message);
    }
    assert_eq!(
        flow.result(
            &step("query: errors, min: 0.01, max: 0.5"),
            "size(it.series)"
        ),
        "2"
    );
    assert_eq!(
        flow.result(&step("query: max(errors), max: 1"), "it.value"),
        "0.5"
    );
    flow.run(&[
        &step("query: erors, max: 1, noData: pass"),
        &step("query: 0/0, max: 1, noData: pass"),
    ])
    .succeeds();

    flow.preview(&[&step("query: max(errors), max: 0.1")])
        .succeeds()
        .says("now the value is 0.5");
    flow.preview(&[&step("query: sum(errors, max: 1")]).exits(1);
}

#[test]
fn a_check_holds_for_its_time_and_fails_at_the_first_breach() {
    let (flow, prometheus) = (Flow::new(), Prometheus::start("errors 0"));
    let step = |time| {
        check(
            &prometheus.url(),
            &format!("query: sum(errors), max: 1, every: 200ms, for: {time}"),
        )
    };
    let start = Instant::now();
    flow.run(&[&step("2s")]).succeeds();
    assert!(start.elapsed() >= Duration::from_secs(2));

    let mut running = flow.start(&[&step("1h")]);
    running.says("the value is 0");
    prometheus.set("errors 0.25");
    running.says("the value is 0.25");
    prometheus.set("errors 2");
    running
        .finish()
        .exits(1)
        .says("the value is 2, above the maximum 1");
}

#[test]
fn a_server_that_is_down_or_no_prometheus_fails_the_check() {
    let (flow, closed) = (Flow::new(), ClosedPort::new());
    let keys = "query: up, max: 1, noData: pass, bearer: '${{ secrets.token }}', headers: {X-Scope-OrgID: shop}";
    flow.fails(&[&check(&closed.url(), keys)]).says("no answer");

    let login = Site::answering("200 OK", "<h1>Log in</h1>");
    flow.fails(&[&check(&format!("{}/prom/", login.url), keys)])
        .says("Log in")
        .never_says(TOKEN);
    let mut request = login.seen().remove(0);
    assert_eq!(request.target, "/prom/api/v1/query?query=up");
    assert_eq!(
        *request.header("authorization").unwrap(),
        format!("Bearer {TOKEN}")
    );
    assert_eq!(request.header("x-scope-orgid").unwrap(), "shop");
}
