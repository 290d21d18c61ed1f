//! Headless Chromium, used as a person would use it: by what is shown, with clicks and keys.

use std::io::{BufRead, BufReader};
use std::os::unix::fs::MetadataExt;
use std::process::{Child, ChildStdout, Command, Stdio};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use fantoccini::error::CmdError;
use fantoccini::{Client, ClientBuilder, Locator};
use hyper_util::client::legacy::connect::HttpConnector;
use serde_json::{Value, json};
use tokio::runtime::Runtime;

const PATIENCE: Duration = Duration::from_mins(2);

/// Tests mostly sleep and so run by the dozen, but a browser keeps a core busy.
static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());

#[derive(Clone, Copy, PartialEq)]
pub enum Screen {
    Desktop,
    /// 390 pixels wide, and set to dark.
    DarkPhone,
}

pub struct Browser {
    client: Client,
    runtime: Runtime,
    _driver: Driver,
    _turn: MutexGuard<'static, ()>,
}

struct Driver {
    process: Child,
    output: BufReader<ChildStdout>,
}

impl Driver {
    fn start() -> (Self, u16) {
        let mut process = Command::new("chromedriver")
            .arg("--port=0")
            .stdout(Stdio::piped())
            .spawn()
            .expect("these tests need chromedriver on PATH: run `cargo xtask test`");
        let output = BufReader::new(process.stdout.take().unwrap());
        let mut driver = Self { process, output };
        let port = (&mut driver.output).lines().find_map(|line| {
            let line = line.unwrap();
            let (_, port) = line.split_once("successfully on port ")?;
            port.trim_end_matches('.').parse().ok()
        });
        (driver, port.expect("chromedriver did not start"))
    }
}

impl Drop for Driver {
    fn drop(&mut self) {
        drop(self.process.kill());
        drop(self.process.wait());
    }
}

fn options(screen: Screen) -> Value {
    let mut arguments = vec![
        "--headless",
        "--disable-gpu",
        "--disable-background-networking",
        "--disable-component-update",
        "--disable-dev-shm-usage",
        "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
        "--window-size=1440,900",
    ];
    // Chromium does not start as root with its sandbox on.
    if std::fs::metadata("/proc/self").is_ok_and(|it| it.uid() == 0) {
        arguments.push("--no-sandbox");
    }
    if screen == Screen::Desktop {
        return json!({"args": arguments});
    }
    arguments.push("--force-dark-mode");
    let metrics = json!({"width": 390, "height": 800, "pixelRatio": 2, "touch": false});
    json!({"args": arguments, "mobileEmulation": {"deviceMetrics": metrics}})
}

impl Browser {
    pub fn start(screen: Screen) -> Self {
        let turn = ONE_AT_A_TIME.lock().unwrap_or_else(PoisonError::into_inner);
        let (driver, port) = Driver::start();
        let runtime = Runtime::new().unwrap();
        let capabilities = [("goog:chromeOptions".to_owned(), options(screen))];
        let mut builder = ClientBuilder::new(HttpConnector::new());
        builder.capabilities(capabilities.into_iter().collect());
        let client = runtime.block_on(builder.connect(&format!("http://127.0.0.1:{port}")));
        Self {
            client: client.unwrap(),
            runtime,
            _driver: driver,
            _turn: turn,
        }
    }

    pub fn open(&self, url: &str) {
        self.runtime.block_on(self.client.goto(url)).unwrap();
    }

    #[track_caller]
    pub fn sign_in(&self, url: &str, token: &str) {
        self.open(url);
        self.fill("[name=by]", "Ada");
        self.fill("[name=token]", token);
        self.click("#sign-in", "Sign in");
        self.shows(".masthead", "Live");
    }

    /// The value of a JavaScript expression, or of the promise that it gives.
    #[track_caller]
    pub fn eval(&self, expression: &str) -> Value {
        let script = format!("return {expression}");
        let value = self.client.execute(&script, Vec::new());
        self.runtime.block_on(value).unwrap()
    }

    /// Waits until the first element that `selector` finds is visible and has `text`.
    #[track_caller]
    pub fn shows(&self, selector: &str, text: &str) {
        self.retry(&format!("{selector} shows `{text}`"), async || {
            let element = self.client.find(Locator::Css(selector)).await?;
            Ok(element.is_displayed().await? && element.text().await?.contains(text))
        });
    }

    /// Waits until the grid has a cell with this label, such as `shop on t1: ready`.
    #[track_caller]
    pub fn has_cell(&self, label: &str) {
        self.shows(&format!("[role=gridcell][aria-label='{label}']"), "");
    }

    /// Waits until the focus is on what has this label or text.
    #[track_caller]
    pub fn has_focus_on(&self, name: &str) {
        self.retry(&format!("the focus is on `{name}`"), async || {
            let element = self.client.active_element().await?;
            let label = element.attr("aria-label").await?;
            Ok(label.unwrap_or(element.text().await?) == name)
        });
    }

    /// Waits for a button or link within `selector` whose text is `text`, and clicks it.
    #[track_caller]
    pub fn click(&self, selector: &str, text: &str) {
        let controls = format!("{selector} :is(a, button:enabled)");
        self.retry(&format!("{selector} offers `{text}`"), async || {
            for control in self.client.find_all(Locator::Css(&controls)).await? {
                if control.text().await?.replace('\n', " ") == text {
                    return control.click().await.map(|()| true);
                }
            }
            Ok(false)
        });
    }

    #[track_caller]
    pub fn fill(&self, selector: &str, text: &str) {
        self.retry(&format!("{selector} takes text"), async || {
            let field = self.client.find(Locator::Css(selector)).await?;
            field.clear().await?;
            field.send_keys(text).await.map(|()| true)
        });
    }

    /// Goes to whatever has the focus.
    #[track_caller]
    pub fn press(&self, keys: &str) {
        self.retry("the keys are taken", async || {
            let element = self.client.active_element().await?;
            element.send_keys(keys).await.map(|()| true)
        });
    }

    /// The page is live, so an element may be missing or go away in the middle of an attempt.
    #[track_caller]
    fn retry(&self, what: &str, attempt: impl AsyncFn() -> Result<bool, CmdError>) {
        let deadline = Instant::now() + PATIENCE;
        loop {
            let outcome = self.runtime.block_on(attempt());
            if matches!(outcome, Ok(true)) {
                return;
            }
            assert!(
                Instant::now() < deadline,
                "timed out waiting until {what} ({outcome:?}); the page says:\n{}",
                self.eval("document.body.innerText").as_str().unwrap()
            );
            std::thread::sleep(Duration::from_millis(100));
        }
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        drop(self.runtime.block_on(self.client.clone().close()));
    }
}
