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

#[cfg(test)]
mod tests {
    use std::cell::{Cell, RefCell};

    use super::*;

    const NODES: usize = 20;

    #[tokio::test]
    async fn in_any_graph_a_node_starts_after_all_that_it_needs_and_only_when_there_is_room() {
        for seed in 0..500 {
            let mut random = fastrand::Rng::with_seed(seed);
            let (mut graph, most_at_once) = (Graph::default(), random.usize(1..6));
            for node in 0..NODES {
                let needs: Vec<_> = (0..node).filter(|_| random.u8(..8) == 0).collect();
                graph.add((needs.clone(), random.usize(..5), random.u8(..10) > 0));
                graph.require(node, needs);
            }
            let (ended, running) = (RefCell::new([None; NODES]), Cell::new(0));
            let work = async |node: NodeId| {
                let (needs, turns, succeeds) = &graph.nodes()[node];
                assert!(
                    needs.iter().all(|&it| ended.borrow()[it] == Some(true)),
                    "seed {seed}"
                );
                assert!(
                    running.replace(running.get() + 1) < most_at_once,
                    "seed {seed}"
                );
                for _ in 0..*turns {
                    tokio::task::yield_now().await;
                }
                running.set(running.get() - 1);
                ended.borrow_mut()[node] = Some(*succeeds);
                *succeeds
            };
            let skip = |node: NodeId, _| ended.borrow_mut()[node] = Some(false);
            run(&graph, most_at_once, &CancellationToken::new(), work, skip).await;
            assert!(ended.borrow().iter().all(Option::is_some), "seed {seed}");
        }
    }
}
