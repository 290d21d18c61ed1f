//! Tells which replicas have stopped renewing, by this process's clock alone.

use std::collections::BTreeMap;

use regatta_kube::leases::Replica;
use tokio::time::Instant;

/// The version of each replica's Lease, and when it was first seen.
#[derive(Default)]
pub struct Vigil(BTreeMap<String, (String, Instant)>);

impl Vigil {
    /// Those whose Lease has not changed for as long as it lasts. `now` must be read after
    /// `replicas`, so that it is later than every renewal that they show.
    pub fn expired<'a>(
        &mut self,
        replicas: &'a BTreeMap<String, Replica>,
        now: Instant,
    ) -> Vec<(&'a str, &'a Replica)> {
        self.0.retain(|identity, (version, _)| {
            (replicas.get(identity)).is_some_and(|replica| replica.version == *version)
        });
        let mut expired = Vec::new();
        for (identity, replica) in replicas {
            let sighting = self.0.entry(identity.clone());
            let (_, since) = sighting.or_insert_with(|| (replica.version.clone(), now));
            if now.duration_since(*since) >= replica.lasts {
                expired.push((identity.as_str(), replica));
            }
        }
        expired
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn a_replica_expires_a_whole_lease_after_its_last_renewal_was_first_seen() {
        let (mut vigil, start) = (Vigil::default(), Instant::now());
        let mut has_expired = |version: &str, second| {
            let replica = Replica {
                version: version.to_owned(),
                lasts: Duration::from_secs(15),
                wants: None,
            };
            let replicas = BTreeMap::from([("a".to_owned(), replica)]);
            let now = start + Duration::from_secs(second);
            !vigil.expired(&replicas, now).is_empty()
        };
        assert!(!has_expired("1", 100));
        assert!(!has_expired("1", 114));
        assert!(!has_expired("2", 200));
        assert!(!has_expired("2", 214));
        assert!(has_expired("2", 215));
    }
}
