//! Sends a request, and repeats it only when the server asks for that.

use std::time::Duration;

use bytes::Bytes;
use http::{HeaderMap, Request, Response, header};
use kube::{Client, client::Body};
use tokio::time::{Instant, sleep};

use super::one_shot::OneShotBodies;

/// The server never asks for less, and a proxy that does must not cause a flood.
const SHORTEST_WAIT: Duration = Duration::from_secs(1);

/// As an extension of a request: the caller deals with `Retry-After` itself. One that sends many keeps it, and gives
/// each a clone.
#[derive(Clone, Default)]
pub(crate) struct SendOnce(OneShotBodies);

/// Gives the first response that does not ask for a wait which ends within `limit`.
pub(super) async fn send(
    client: &Client,
    mut request: Request<Bytes>,
    limit: Duration,
) -> kube::Result<Response<Body>> {
    let Some(SendOnce(bodies)) = request.extensions_mut().remove() else {
        // Boxed, so that a run's requests do not pay for its size.
        return Box::pin(send_until_answered(client, request, limit)).await;
    };
    let body = bodies.filled_with(std::mem::take(request.body_mut())).await?;
    client.send(request.map(|_| body)).await
}

async fn send_until_answered(
    client: &Client,
    request: Request<Bytes>,
    limit: Duration,
) -> kube::Result<Response<Body>> {
    let (started, bodies) = (Instant::now(), OneShotBodies::default());
    loop {
        let body = bodies.filled_with(request.body().clone()).await?;
        let response = client.send(request.clone().map(|_| body)).await?;
        // A second is left for the answer, so that the caller sees the refusal and not a timeout.
        let left = limit.saturating_sub(started.elapsed() + SHORTEST_WAIT);
        let Some(wait) = requested_wait(&response).filter(|wait| *wait < left) else {
            return Ok(response);
        };
        drop(response);
        sleep(wait).await;
    }
}

/// Only 429 and 503 mean that the request was not carried out.
fn requested_wait(response: &Response<Body>) -> Option<Duration> {
    let seconds = retry_after(response.headers())?.into();
    matches!(response.status().as_u16(), 429 | 503).then(|| Duration::from_secs(seconds).max(SHORTEST_WAIT))
}

pub(super) fn retry_after(headers: &HeaderMap) -> Option<u32> {
    headers.get(header::RETRY_AFTER)?.to_str().ok()?.parse().ok()
}
