//! Reads the bodies of requests, with a bound on each and on all together.

use std::{fmt::Display, sync::Arc};

use http::StatusCode;
use http_body_util::BodyExt;
use hyper::body::{Body, Bytes};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// The most that the bodies of all requests hold beyond their [`ALLOWANCE`].
const BUDGET: usize = 256 << 20;

/// What each body may hold outside the budget, so that large ones cannot crowd out the usual ones.
const ALLOWANCE: usize = 128 << 10;

/// A request that gets no review, and why.
pub(super) type Rejection = (StatusCode, String);

pub(super) struct BodyBudget(Arc<Semaphore>);

/// A part of the budget, until it is dropped.
type Share = Option<OwnedSemaphorePermit>;

impl BodyBudget {
    pub(super) fn new() -> Self {
        Self(Arc::new(Semaphore::new(BUDGET)))
    }

    pub(super) async fn read(
        &self,
        mut incoming: impl Body<Data = Bytes, Error: Display> + Unpin,
        limit: usize,
    ) -> Result<(Vec<u8>, Share), Rejection> {
        let too_large =
            || (StatusCode::PAYLOAD_TOO_LARGE, format!("the body is past the limit of {} MiB", limit >> 20));
        let announced = usize::try_from(incoming.size_hint().lower()).unwrap_or(usize::MAX);
        if announced > limit {
            return Err(too_large());
        }
        let mut body = Vec::with_capacity(announced.min(ALLOWANCE));
        let mut share: Share = None;
        while let Some(frame) = incoming.frame().await {
            let frame = frame.map_err(|error| (StatusCode::BAD_REQUEST, error.to_string()))?;
            let Ok(chunk) = frame.into_data() else { continue };
            let length = body.len() + chunk.len();
            if length > limit {
                return Err(too_large());
            }
            // Only bytes that have arrived count, so a client cannot reserve the budget by announcing them.
            if length > ALLOWANCE {
                let more = self.take(chunk.len())?;
                match &mut share {
                    Some(share) => share.merge(more),
                    None => share = Some(more),
                }
            }
            body.extend_from_slice(&chunk);
        }
        Ok((body, share))
    }

    fn take(&self, bytes: usize) -> Result<OwnedSemaphorePermit, Rejection> {
        self.0.clone().try_acquire_many_owned(bytes.try_into().unwrap_or(u32::MAX)).map_err(|_| {
            let why = format!("the bodies under review are past the limit of {} MiB", BUDGET >> 20);
            (StatusCode::SERVICE_UNAVAILABLE, why)
        })
    }
}

#[cfg(test)]
mod tests {
    use http_body_util::Full;

    use super::*;

    #[tokio::test]
    async fn large_bodies_share_the_budget_until_they_are_dropped_and_usual_ones_need_none() {
        let budget = BodyBudget(Arc::new(Semaphore::new(1 << 20)));
        let read = |length| budget.read(Full::from(vec![0; length]), 8 << 20);
        let large = read(1 << 20).await.unwrap();
        assert_eq!(read(ALLOWANCE + 1).await.unwrap_err().0, StatusCode::SERVICE_UNAVAILABLE);
        assert_eq!(read(ALLOWANCE).await.unwrap().0.len(), ALLOWANCE);
        drop(large);
        assert_eq!(read(1 << 20).await.unwrap().0.len(), 1 << 20);
    }
}
