//! Replies whose body keeps coming.

use bytes::Bytes;
use futures::stream::{self, BoxStream, StreamExt};
use http::StatusCode;
use http_body_util::BodyExt;
use regatta_core::Result;

use super::{Engine, Exchange, Reply, Request};

impl Engine {
    /// Empty if the thing is gone or being removed. Its connection leaves the pool once the engine
    /// has answered, so any number can be open while only a few log in at once.
    pub async fn stream(&self, request: Request) -> Result<BoxStream<'_, Result<Bytes>>> {
        let Exchange {
            response,
            connection,
            ..
        } = self.exchange(request).await?;
        let (status, body) = (response.status(), response.into_body());
        if [StatusCode::NOT_FOUND, StatusCode::CONFLICT].contains(&status) {
            return Ok(stream::empty().boxed());
        }
        if !status.is_success() {
            let body = body.collect().await.unwrap_or_default().to_bytes();
            return Err(self.refusal(&Reply { status, body }.message()));
        }
        let chunks = stream::try_unfold(
            (body, connection),
            move |(mut body, connection)| async move {
                match body.frame().await {
                    None => Ok(None),
                    Some(Ok(frame)) => Ok(Some((
                        frame.into_data().unwrap_or_default(),
                        (body, connection),
                    ))),
                    Some(Err(error)) => Err(self.unreachable(&connection.last_words(&error).await)),
                }
            },
        );
        Ok(chunks.boxed())
    }
}
