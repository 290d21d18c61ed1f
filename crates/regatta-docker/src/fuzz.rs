//! No text from a person, a Compose file or an engine makes one of the driver's parsers panic or hang.

use http::StatusCode;
use regatta_fuzz::mutate;
use serde_json::json;

use crate::engine::Reply;
use crate::{Endpoint, images, service, translate};

fn output(body: Vec<u8>) -> String {
    let (status, body) = (StatusCode::OK, body.into());
    Reply { status, body }.output()
}

#[test]
fn a_log_is_the_same_however_it_is_cut_into_frames() {
    mutate(
        &[
            "listening on :80\né\n",
            "\u{1}\0\0\0\0\0\0\u{2}hi\u{2}\0\0\0\0\0\0\u{1}!",
        ],
        |text| {
            for size in [1, 5, 300] {
                let frame = |piece: &[u8]| {
                    let length = u32::try_from(piece.len()).unwrap().to_be_bytes();
                    [&[1, 0, 0, 0], &length[..], piece].concat()
                };
                assert_eq!(
                    output(text.as_bytes().chunks(size).flat_map(frame).collect()),
                    text
                );
            }
            // As frames that are damaged.
            output(text.into());
        },
    );
}

#[test]
fn the_address_of_a_host_reads_back() {
    let valid = [
        "box=ssh://deploy@box-1:2222/run/docker.sock",
        "tcp://[2001:db8::1]:2376",
        "unix:///var/run/docker.sock",
    ];
    mutate(&valid, |text| {
        if let Ok(endpoint) = text.parse::<Endpoint>() {
            let again: Endpoint = format!("other={}", endpoint.url).parse().unwrap();
            assert_eq!(again.network_host(), endpoint.network_host());
        }
    });
}

#[test]
fn the_name_of_an_image_starts_with_its_repository() {
    mutate(
        &["registry.test:5000/shop/web:1.4@sha256:ab12", "web"],
        |name| {
            assert!(name.starts_with(images::repository(name)));
        },
    );
}

#[test]
fn any_quantity_or_duration_becomes_a_number_for_the_engine() {
    mutate(&["268435456", "0.25", "on-failure:3", "1m30s"], |text| {
        let spec = json!({"mem_limit": text, "cpus": text, "restart": text});
        let settings = translate::adjustable(&spec);
        assert!(
            ["Memory", "MemorySwap", "NanoCpus"]
                .iter()
                .all(|key| settings[key].is_i64())
        );
        service::duration(&text.into());
    });
}
