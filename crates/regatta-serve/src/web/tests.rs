//! The server on boards that no lab could fill. The command's tests have it on real clusters.

#[allow(dead_code, reason = "the command's tests use the rest")]
#[path = "../../../regatta/tests/cli/serve/browser.rs"]
mod browser;

use std::io::{BufRead, BufReader};
use std::net::SocketAddr;

use jiff::{SignedDuration, Timestamp};
use regatta_core::digest::Digest;
use regatta_core::status::State;
use serde_json::{Value, json};
use tokio::runtime::Runtime;
use tokio::sync::{mpsc, watch};
use tokio::task::JoinHandle;

use super::*;
use crate::board::{App, Cell, Target, Wave};

const TOKEN: &str = "REGATTA_TOKEN-of-a-test";

/// A web server whose boards come from the test.
struct Rig {
    address: SocketAddr,
    boards: watch::Sender<Arc<Board>>,
    running: Option<(CancellationToken, JoinHandle<Result<()>>)>,
    runtime: Runtime,
}

impl Rig {
    fn new(apps: usize, targets: usize) -> Self {
        let mut rig = Self {
            address: ([127, 0, 0, 1], 0).into(),
            boards: watch::Sender::new(Arc::new(board(apps, targets))),
            running: None,
            runtime: Runtime::new().unwrap(),
        };
        rig.start();
        rig
    }

    fn start(&mut self) {
        let listener = self.runtime.block_on(TcpListener::bind(self.address));
        let listener = listener.unwrap();
        self.address = listener.local_addr().unwrap();
        let desk = Desk {
            board: self.boards.subscribe(),
            requests: mpsc::channel(1).0,
        };
        let keys = Keys::of("unused".as_ref(), |name| Some(format!("{name}-of-a-test")));
        let stop = CancellationToken::new();
        let serving = serve(listener, desk, keys.unwrap(), stop.clone());
        self.running = Some((stop, self.runtime.spawn(serving)));
    }

    fn stop(&mut self) {
        let (stop, serving) = self.running.take().unwrap();
        stop.cancel();
        self.runtime.block_on(serving).unwrap().unwrap();
    }

    fn url(&self, path: &str) -> String {
        format!("http://{}/{path}", self.address)
    }

    fn get(&self, path: &str) -> impl BufRead + use<> {
        let request = ureq::get(self.url(path)).config().proxy(None).build();
        let response = request.header("authorization", format!("Bearer {TOKEN}"));
        BufReader::new(response.call().unwrap().into_body().into_reader())
    }

    fn edit(&self, change: impl FnOnce(&mut Board)) {
        self.boards.send_modify(|it| change(Arc::make_mut(it)));
    }

    fn edit_cell(&self, app: usize, target: usize, change: impl FnOnce(&mut Cell)) {
        self.edit(|board| change(&mut Arc::make_mut(&mut board.apps[app]).cells[target]));
    }
}

/// All are ready. Every tenth target has the label `tier=edge`.
fn board(apps: usize, targets: usize) -> Board {
    let version = Some(Digest::of_bytes(b"one"));
    let target = |at| Target {
        name: format!("t{at:03}"),
        labels: [(
            "tier".into(),
            if at % 10 == 0 { "edge" } else { "core" }.into(),
        )]
        .into(),
        is_cluster: true,
        is_served_here: true,
    };
    let cell = |target| Cell {
        target,
        state: State::Ready,
        message: String::new(),
        version,
        remedy: None,
        soaks_until: None,
    };
    let app = |at| App {
        name: format!("app{at:02}"),
        version,
        depends_on: Vec::new(),
        waves: vec![Wave {
            name: "all".into(),
            targets: (0..targets).collect(),
            parallel: targets,
            tolerate: 0,
            soak_seconds: Some(7200),
            needs_approval: false,
            has_schedule: false,
        }],
        cells: (0..targets).map(cell).collect(),
        obstacle: None,
        is_rolling: false,
    };
    Board {
        project: "acme".into(),
        is_ready: true,
        targets: Arc::new((0..targets).map(target).collect()),
        apps: (0..apps).map(app).map(Arc::new).collect(),
        ..Board::default()
    }
}

#[test]
fn events_have_the_board_once_and_then_only_what_changed() {
    let rig = Rig::new(3, 2);
    let data = rig.get("api/events").lines().filter_map(|line| {
        serde_json::from_str::<Value>(line.unwrap().strip_prefix("data: ")?).ok()
    });
    let mut boards = data.filter(Value::is_object);
    assert_eq!(boards.next().unwrap()["apps"][2]["name"], "app02");

    rig.edit(|board| {
        Arc::make_mut(&mut board.apps[1]).is_rolling = true;
        board.apps.pop();
    });
    let change = boards.next().unwrap();
    assert_eq!(change["names"], json!(["app00", "app01"]));
    assert_eq!(change["apps"], json!([rig.boards.borrow().apps[1]]));
    assert_eq!(change.get("targets"), None);
}

#[test]
fn metrics_do_not_grow_with_the_targets() {
    let series = |rig: &Rig| -> Vec<_> { rig.get("metrics").lines().map(Result::unwrap).collect() };
    let large = Rig::new(50, 1000);
    large.edit_cell(7, 500, |cell| cell.state = State::Failed);
    let lines = series(&large);
    assert_eq!(lines.len(), series(&Rig::new(50, 1)).len());
    for expected in [
        r#"regatta_releases{app="app07",state="failed"} 1"#,
        r#"regatta_releases{app="app07",state="ready"} 999"#,
        r#"regatta_rollouts_total{ending="failed"} 0"#,
        "regatta_targets 1000",
    ] {
        assert!(lines.iter().any(|line| line == expected), "{expected}");
    }
}

#[test]
fn it_is_ready_once_the_board_is() {
    let rig = Rig::new(1, 1);
    let probe = || ureq::get(rig.url("readyz")).config().proxy(None).build();
    assert!(probe().call().is_ok());
    rig.edit(|board| board.is_ready = false);
    assert!(matches!(probe().call(), Err(ureq::Error::StatusCode(503))));
}

mod page {
    use fantoccini::key::Key;

    use super::browser::{Browser, Screen};
    use super::*;

    #[test]
    fn fifty_thousand_releases_are_reached_by_keys_and_few_are_drawn() {
        let (browser, rig) = (Browser::start(Screen::Desktop), Rig::new(50, 1000));
        browser.sign_in(&rig.url("#app=app20&target=t700"), TOKEN);
        browser.shows(".summary", "50,000");
        browser.has_cell("app20 on t700: ready");
        browser.press(&Key::Escape);
        browser.has_focus_on("app20 on t700: ready");
        browser.press(&(Key::Control + &Key::End));
        browser.has_focus_on("app49 on t999: ready");
        let drawn = browser.eval("document.querySelectorAll('[role=gridcell]').length");
        assert!(drawn.as_u64().unwrap() < 1500, "{drawn}");

        // The focus stays on its release when the rows move, and when it is scrolled out of sight.
        rig.edit_cell(49, 999, |cell| cell.state = State::Drifted);
        rig.edit(|board| drop(board.apps.remove(0)));
        browser.eval("document.getElementById('grid').scrollTo(0, 0)");
        browser.has_cell("app01 on t001: ready");
        browser.has_focus_on("app49 on t999: drifted");
    }

    #[test]
    fn filters_narrow_the_grid_and_can_be_linked_to() {
        let (browser, rig) = (Browser::start(Screen::Desktop), Rig::new(50, 1000));
        rig.edit_cell(31, 770, |cell| cell.state = State::Failed);
        browser.sign_in(&rig.url(""), TOKEN);
        browser.fill("#filter-apps", "APP3");
        browser.fill("#filter-targets", "tier=edge");
        browser.shows(".extent", "10 of 50 apps on 100 of 1,000 targets");
        browser.click(".summary", "1 failed");

        let link = browser.eval("location.href");
        browser.open("about:blank");
        browser.open(link.as_str().unwrap());
        browser.shows(".extent", "1 of 50 apps on 1 of 1,000 targets");
        browser.has_cell("app31 on t770: failed");
    }

    #[test]
    fn a_soak_counts_down() {
        let (browser, rig) = (Browser::start(Screen::Desktop), Rig::new(1, 2));
        browser.sign_in(&rig.url("#app=app00"), TOKEN);
        browser.shows("#waves", "soaks for 2h");
        let end = Timestamp::now() + SignedDuration::from_mins(10);
        rig.edit_cell(0, 1, |cell| cell.soaks_until = Some(end));
        browser.shows("#waves [role=timer]", "soaking, 9m");
    }

    #[test]
    fn a_lost_connection_is_shown_and_the_session_outlives_a_restart() {
        let (browser, mut rig) = (Browser::start(Screen::Desktop), Rig::new(1, 1));
        browser.sign_in(&rig.url(""), TOKEN);
        rig.stop();
        browser.shows("#lost", "The connection is lost");

        rig.edit_cell(0, 0, |cell| cell.state = State::Held);
        rig.start();
        browser.has_cell("app00 on t000: held");
        assert_eq!(browser.eval("document.getElementById('lost')"), Value::Null);
    }
}
