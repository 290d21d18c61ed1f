//! Keeps a release's record and revisions on every host, in the labels of unmounted volumes.
//!
//! Docker has no compare-and-swap, but creating a volume is atomic and the first caller's labels
//! stay. So each state of the record is a new volume with the next number.

use std::collections::BTreeMap;

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use futures::future::try_join_all;
use regatta_core::object::{items, text};
use regatta_core::record::Record;
use regatta_core::{Error, Result, packing};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::engine::Request;
use crate::host::Host;

const RECORD_OF: &str = "regatta.dev/record";
const REVISION_OF: &str = "regatta.dev/revision-of";
const NUMBER: &str = "regatta.dev/number";
const PART: &str = "regatta.dev/part";
const PARTS: &str = "regatta.dev/parts";
const NONCE: &str = "regatta.dev/nonce";
const LAYOUT: &str = "regatta.dev/layout";
const DATA: &str = "regatta.dev/json.zst";
const LARGEST_PART: usize = 500_000;

/// Where the release is. It is stored beside the record.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Layout {
    /// The name of each host, by its identity.
    pub hosts: BTreeMap<String, String>,
    /// For each service that writes to a folder of its host, that host's identity.
    pub homes: BTreeMap<String, String>,
    /// By `SERVICE/SLOT`. Nothing else leads to them once their container is gone.
    #[serde(default)]
    pub anonymous: BTreeMap<String, Anonymous>,
    /// As it was last given, for a rollback that has to start a proxy.
    pub proxy: Option<String>,
}

/// A replica's anonymous volumes.
#[derive(Clone, Serialize, Deserialize)]
pub struct Anonymous {
    /// The identity of its host.
    pub host: String,
    /// The name of each, by its path in the container.
    pub volumes: BTreeMap<String, String>,
}

pub struct Store<'a> {
    pub app: &'a str,
    /// Every run has them in the same order.
    pub hosts: &'a [Host],
}

/// What came of creating a state of the record on one host.
struct Claim {
    /// Nobody had created that number before.
    is_ours: bool,
    /// A number that was deleted can be created again, so only a fresh list shows who is ahead.
    copies: Vec<Value>,
}

impl Claim {
    fn holds(&self, next: u64) -> bool {
        self.is_ours && self.copies.iter().all(|copy| number(copy, NUMBER) <= next)
    }
}

impl Store<'_> {
    /// The newest copy, with its number.
    pub async fn read(&self) -> Result<Option<(u64, Record, Layout)>> {
        let copies = try_join_all(self.hosts.iter().map(|host| self.list(host, RECORD_OF))).await?;
        // Of two that raced, the one on the earlier host counts.
        let Some(newest) = copies
            .iter()
            .rev()
            .flatten()
            .max_by_key(|volume| number(volume, NUMBER))
        else {
            return Ok(None);
        };
        let record = record_in(newest).map_err(|error| {
            error.context(format!(
                "cannot read the record, volume {}",
                text(&newest["Name"])
            ))
        })?;
        let layout = serde_json::from_str(text(&newest["Labels"][LAYOUT])).unwrap_or_default();
        Ok(Some((number(newest, NUMBER), record, layout)))
    }

    /// The newest record of every app on these hosts that can be read.
    pub async fn all(hosts: &[Host]) -> Result<Vec<Record>> {
        let copies = try_join_all(hosts.iter().map(|host| labelled(host, RECORD_OF))).await?;
        let mut copies = copies.concat();
        copies.sort_by_key(|volume| number(volume, NUMBER));
        let newest: BTreeMap<_, _> = (copies.iter())
            .map(|volume| (text(&volume["Labels"][RECORD_OF]), volume))
            .collect();
        Ok(newest.into_values().flat_map(record_in).collect())
    }

    /// Each app on `host`, with a name that changes whenever its record does.
    pub async fn names(host: &Host) -> Result<Vec<(String, String)>> {
        let name = |it: &Value| {
            (
                text(&it["Labels"][RECORD_OF]).into(),
                text(&it["Name"]).into(),
            )
        };
        Ok(labelled(host, RECORD_OF).await?.iter().map(name).collect())
    }

    /// Stores state number `next`. False unless the one before it is the newest.
    pub async fn swap(&self, next: u64, record: &Record, layout: &Layout) -> Result<bool> {
        let name = format!("regatta.{}.record.{next}", self.app);
        let nonce = format!("{:032x}", fastrand::u128(..));
        let labels = json!({
            RECORD_OF: self.app,
            NUMBER: next.to_string(),
            NONCE: nonce,
            LAYOUT: json!(layout).to_string(),
            DATA: BASE64_STANDARD.encode(packing::pack(record)?),
        });
        let claim = async |host: &Host| {
            let is_ours = create(host, &name, &labels).await?["Labels"][NONCE] == nonce;
            let copies = self.list(host, RECORD_OF).await?;
            Ok::<_, Error>(Claim { is_ours, copies })
        };
        let Some((first, others)) = self.hosts.split_first() else {
            return Ok(false);
        };
        let mut claims = vec![claim(first).await?];
        if claims[0].holds(next) {
            claims.extend(try_join_all(others.iter().map(claim)).await?);
        }

        // Without the state before it, the release was destroyed after that one was read.
        let mut copies = claims.iter().flat_map(|claim| &claim.copies);
        let follows = next == 1 || copies.any(|copy| number(copy, NUMBER) == next - 1);
        let won = follows && claims.iter().all(|claim| claim.holds(next));
        let tidy = async |(host, claim): (&Host, &Claim)| {
            let is_void = |copy: &&Value| match number(copy, NUMBER) {
                number if won => number < next,
                number => claim.is_ours && number == next,
            };
            remove(host, claim.copies.iter().filter(is_void)).await
        };
        try_join_all(self.hosts.iter().zip(&claims).map(tidy)).await?;
        Ok(won)
    }

    pub async fn delete(&self) -> Result<()> {
        let delete = async |host: &Host| remove(host, &self.list(host, RECORD_OF).await?).await;
        try_join_all(self.hosts.iter().map(delete)).await.map(drop)
    }

    pub async fn save_revision(&self, revision: u32, packed: &[u8]) -> Result<()> {
        let parts = packed.chunks(LARGEST_PART);
        let save = async |host: &Host| {
            for (part, bytes) in parts.clone().enumerate() {
                let name = format!("regatta.{}.revision.{revision}.{part}", self.app);
                let labels = json!({
                    REVISION_OF: self.app,
                    NUMBER: revision.to_string(),
                    PART: part.to_string(),
                    PARTS: parts.len().to_string(),
                    DATA: BASE64_STANDARD.encode(bytes),
                });
                let stored = create(host, &name, &labels).await?;
                if stored["Labels"] != labels {
                    remove(host, [&stored]).await?;
                    create(host, &name, &labels).await?;
                }
            }
            Ok::<_, Error>(())
        };
        try_join_all(self.hosts.iter().map(save)).await.map(drop)
    }

    /// The packed contents of every revision that some host has whole.
    pub async fn revisions(&self) -> Result<BTreeMap<u32, Vec<u8>>> {
        let mut found = BTreeMap::new();
        for mut volumes in
            try_join_all(self.hosts.iter().map(|host| self.list(host, REVISION_OF))).await?
        {
            volumes.sort_by_key(|volume| (number(volume, NUMBER), number(volume, PART)));
            for parts in volumes.chunk_by(|a, b| number(a, NUMBER) == number(b, NUMBER)) {
                if parts.len() as u64 == number(&parts[0], PARTS) {
                    found.insert(
                        u32::try_from(number(&parts[0], NUMBER)).unwrap_or(0),
                        decode(parts)?,
                    );
                }
            }
        }
        Ok(found)
    }

    pub async fn retain_revisions(&self, numbers: &[u32]) -> Result<()> {
        let is_old = |volume: &&Value| {
            numbers
                .iter()
                .all(|&kept| u64::from(kept) != number(volume, NUMBER))
        };
        let sweep = async |host: &Host| {
            remove(
                host,
                self.list(host, REVISION_OF).await?.iter().filter(is_old),
            )
            .await
        };
        try_join_all(self.hosts.iter().map(sweep)).await.map(drop)
    }

    async fn list(&self, host: &Host, label: &str) -> Result<Vec<Value>> {
        labelled(host, &format!("{label}={}", self.app)).await
    }
}

/// With these options the volume has no folder to fill, and `docker system prune` leaves it alone.
async fn create(host: &Host, name: &str, labels: &Value) -> Result<Value> {
    let volume =
        json!({"Name": name, "Labels": labels, "DriverOpts": {"type": "tmpfs", "device": "tmpfs"}});
    let create = Request::post(&["volumes", "create"]).json(&volume);
    host.engine.json(create.repeatable().urgent()).await
}

async fn remove(host: &Host, volumes: impl IntoIterator<Item = &Value>) -> Result<()> {
    let requests: Vec<Request> = volumes
        .into_iter()
        .map(|volume| Request::delete(&["volumes", text(&volume["Name"])]).urgent())
        .collect();
    for request in requests {
        host.engine.find(request).await?;
    }
    Ok(())
}

async fn labelled(host: &Host, selector: &str) -> Result<Vec<Value>> {
    let request = Request::get(&["volumes"]).filters(&json!({"label": [selector]}));
    Ok(items(&host.engine.json(request.urgent()).await?["Volumes"]).to_vec())
}

fn record_in(volume: &Value) -> Result<Record> {
    Record::from_json(&packing::unpack(&decode([volume])?)?)
}

fn number(volume: &Value, label: &str) -> u64 {
    text(&volume["Labels"][label]).parse().unwrap_or(0)
}

fn decode<'a>(parts: impl IntoIterator<Item = &'a Value>) -> Result<Vec<u8>> {
    let parts = parts
        .into_iter()
        .map(|volume| BASE64_STANDARD.decode(text(&volume["Labels"][DATA])));
    Ok(parts
        .collect::<Result<Vec<_>, _>>()
        .map_err(|_| packing::damaged())?
        .concat())
}
