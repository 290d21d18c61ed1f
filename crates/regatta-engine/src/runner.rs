//! Runs a graph: each node as soon as those that it needs have succeeded.

use std::pin::pin;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use regatta_core::graph::{Graph, NodeId};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

/// After a stop, the nodes in flight get this long to finish, so that their results are known.
const GRACE: Duration = Duration::from_secs(2);

/// `work` says whether a node succeeded. `skip` hears of each node that cannot start because of
/// one that did not.
pub async fn run<T, F: Future<Output = bool>>(
    graph: &Graph<T>,
    most_at_once: usize,
    cancel: &CancellationToken,
    work: impl Fn(NodeId) -> F,
    mut skip: impl FnMut(NodeId, NodeId),
) {
    let mut walk = graph.walk();
    let mut running = FuturesUnordered::new();
    let mut abandon = pin!(async {
        cancel.cancelled().await;
        sleep(GRACE).await;
    });
    loop {
        while running.len() < most_at_once
            && !cancel.is_cancelled()
            && let Some(node) = walk.start_next()
        {
            let work = work(node);
            running.push(async move { (node, work.await) });
        }
        tokio::select! {
            finished = running.next() => match finished {
                Some((node, true)) => walk.succeed(node),
                Some((node, false)) => walk.fail(node).into_iter().for_each(|skipped| skip(skipped, node)),
                None => return,
            },
            () = &mut abandon => return,
        }
    }
}
