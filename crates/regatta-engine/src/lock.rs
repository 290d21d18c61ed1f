//! The lock on a release or a workflow: a lease in its record, taken and renewed by compare-and-swap.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use regatta_core::driver::{Driver, Token};
use regatta_core::record::{Lock, Record};
use regatta_core::{Error, Result, span};
use tokio::time::{sleep, timeout};

/// A dead holder's lock is free after this long.
const LEASE: Duration = Duration::from_secs(20);
/// The holder stops this long before its lease ends, for writes in flight and for clocks that
/// differ by a second.
const MARGIN: Duration = Duration::from_secs(4);

pub struct Held<'a> {
    driver: &'a dyn Driver,
    nonce: String,
    /// As last stored.
    state: Mutex<(Record, Option<Token>)>,
    /// Held during an edit, so that a renewal does not undo another edit.
    turn: tokio::sync::Mutex<()>,
}

impl<'a> Held<'a> {
    pub const RENEWAL: Duration = Duration::from_secs(5);

    /// Stores `record` with the lock in it. `None` if the record is no longer at `expected`.
    pub async fn take(
        driver: &'a dyn Driver,
        holder: &str,
        mut record: Record,
        expected: Option<Token>,
    ) -> Result<Option<Self>> {
        let nonce = crate::nonce();
        record.lock = Some(Lock {
            holder: holder.to_owned(),
            nonce: nonce.clone(),
            expires: span::end(driver.now(), LEASE),
        });
        let held = Self {
            driver,
            nonce,
            state: Mutex::new((record.clone(), expected)),
            turn: tokio::sync::Mutex::default(),
        };
        Ok(held.store(record).await?.then_some(held))
    }

    pub fn record(&self) -> Record {
        self.state().0.clone()
    }

    /// Renews the lease for as long as it is polled. Ends only when the lock is lost.
    pub async fn keep(&self) -> Error {
        loop {
            sleep(Self::RENEWAL).await;
            if let Err(error) = self.renew(|_| {}).await {
                return error;
            }
        }
    }

    /// Renews the lease, and stores `progress` with the same write. An error means that the lock
    /// is lost.
    pub async fn renew(&self, progress: impl FnOnce(&mut Record)) -> Result<()> {
        self.check()?;
        let renew = |record: &mut Record| {
            progress(record);
            if let Some(lock) = &mut record.lock {
                lock.expires = span::end(self.driver.now(), LEASE);
            }
        };
        match timeout(self.time_left(), self.edit(renew)).await {
            Ok(Ok(true)) => Ok(()),
            Ok(Ok(false)) => Err(self.lost("another run has taken it, or the record was deleted")),
            Ok(Err(error)) => Err(self.lost("it could not be renewed").and(error)),
            Err(_) => Err(self.lost("it could not be renewed in time")),
        }
    }

    /// A process that was suspended finds out here, before its next write.
    pub fn check(&self) -> Result<()> {
        if self.time_left().is_zero() {
            Err(self.lost("it expired"))
        } else {
            Ok(())
        }
    }

    /// Stores progress that has to outlast this run, however it ends.
    pub async fn note(&self, progress: impl FnOnce(&mut Record)) -> Result<()> {
        let is_held = self.edit(progress).await?;
        (is_held.then_some(())).ok_or_else(|| self.lost("another run has taken it"))
    }

    /// Stores `record` without the lock, and gives it as stored.
    pub async fn release(&self, mut record: Record) -> Result<Record> {
        record.lock = None;
        if self.store(record).await? {
            Ok(self.record())
        } else {
            Err(self.lost("another run has taken it, or the record was deleted"))
        }
    }

    pub async fn delete(&self) -> Result<()> {
        // A renewal may have been cut off after it was stored, so the token is read anew.
        match self.driver.read_record().await? {
            Some(stored) if self.is_in(&stored.record) => {
                self.driver.delete_record(&stored.token).await
            }
            Some(_) => Err(self.lost("another run has taken it")),
            None => Ok(()),
        }
    }

    async fn edit(&self, edit: impl FnOnce(&mut Record)) -> Result<bool> {
        let _turn = self.turn.lock().await;
        let mut record = self.record();
        edit(&mut record);
        self.store(record).await
    }

    /// False if someone else has the record.
    async fn store(&self, mut record: Record) -> Result<bool> {
        let mut expected = self.state().1.clone();
        let token = loop {
            if let Some(token) = self.driver.swap_record(&record, expected.as_ref()).await? {
                break token;
            }
            // The swap also fails after a write of our own whose reply was lost, and after a
            // person has changed the gates.
            match self.driver.read_record().await? {
                Some(stored) if stored.record == record => break stored.token,
                Some(stored)
                    if self.is_in(&stored.record) && Some(&stored.token) != expected.as_ref() =>
                {
                    record.gates = stored.record.gates;
                    expected = Some(stored.token);
                }
                _ => return Ok(false),
            }
        };
        *self.state() = (record, Some(token));
        Ok(true)
    }

    fn is_in(&self, record: &Record) -> bool {
        record
            .lock
            .as_ref()
            .is_some_and(|lock| lock.nonce == self.nonce)
    }

    fn time_left(&self) -> Duration {
        let expires = self.state().0.lock.as_ref().map(|lock| lock.expires);
        let left = expires
            .and_then(|expires| Duration::try_from(expires.duration_since(self.driver.now())).ok());
        left.unwrap_or_default().saturating_sub(MARGIN)
    }

    fn state(&self) -> MutexGuard<'_, (Record, Option<Token>)> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn lost(&self, why: &str) -> Error {
        let (owner, hint) = match self.state().0.log {
            Some(_) => ("workflow", "continue it with `regatta resume`"),
            None => ("release", "run it again to continue"),
        };
        Error::new(format!(
            "this run lost the {owner}'s lock and stopped: {why}"
        ))
        .hint(hint)
    }
}
