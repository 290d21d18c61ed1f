//! Hosts whose answers no real engine gives. The command's tests have real ones.

use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::thread;

use jiff::Timestamp;
use regatta_core::driver::{Driver, Token};
use regatta_core::operation::Condition;
use serde_json::json;

use crate::container::Container;
use crate::ending::Ending;
use crate::host::Host;
use crate::swarm::Mesh;
use crate::{Endpoint, Release, Settings};

/// It knows its version, answers all else with an empty list, and lives at the end of time.
fn odd_engine() -> Endpoint {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    thread::spawn(move || {
        for client in listener.incoming().flatten() {
            thread::spawn(move || answer(&client));
        }
    });
    url.parse().unwrap()
}

fn answer(mut client: &TcpStream) {
    let mut lines = BufReader::new(client).lines().map_while(Result::ok);
    while let Some(request) = lines.next() {
        lines.find(String::is_empty);
        let body = if request.contains("/version") {
            r#"{"ApiVersion": "1.47"}"#
        } else {
            "[]"
        };
        let head = "HTTP/1.1 200 OK\r\ndate: Thu, 30 Dec 9999 22:00:00 GMT";
        let reply = format!("{head}\r\ncontent-length: {}\r\n\r\n{body}", body.len());
        client.write_all(reply.as_bytes()).unwrap();
    }
}

#[tokio::test]
async fn dates_at_the_end_of_time_are_not_added_to() {
    let host = Host::connect(odd_engine()).await.unwrap();
    assert!(host.engine.now() <= Timestamp::now());

    let body = json!({"State": {"Status": "exited", "FinishedAt": Timestamp::MAX}});
    let container = Container { host: 0, body };
    let condition = container.condition(&host.engine, Ending::Possible).await;
    assert!(matches!(condition, Ok(Condition::Stopped)));
}

#[tokio::test]
async fn hosts_whose_facts_are_no_map_are_in_no_swarm() {
    let connect = async || Host::connect(odd_engine()).await.unwrap();
    let hosts = [connect().await, connect().await];
    assert!(matches!(
        Mesh::observe(&hosts, false, false).await,
        Ok(Mesh::No)
    ));
}

#[tokio::test]
async fn a_record_with_the_last_number_is_damaged() {
    let connecting = Release::connect("shop", vec![odd_engine()], Settings::default());
    let (release, last) = (connecting.await.unwrap(), Token(u64::MAX.to_string()));
    let swapped = release
        .swap_record(&release.new_record(), Some(&last))
        .await;
    assert!(swapped.is_err_and(|error| error.to_string().ends_with("it is damaged")));
}
