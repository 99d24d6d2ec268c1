//! Request bodies that kube's client cannot send twice.
//!
//! By default it repeats any 429, 503 or 504 fifteen times, starting 5 ms apart and going on for minutes. That would
//! hide the refusal from health and errors, defeat the backoff, and repeat writes that a 504 may have applied. It
//! cannot repeat a request whose body is a stream.
//!
//! kube makes such a body only of a response, on a task of its own. A task for each request would cost more than all
//! else that kubeloop does for it. So empty bodies are made in batches, and each is filled when it is needed.

use std::{
    convert::Infallible,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
};

use bytes::Bytes;
use futures::future::try_join_all;
use http::{Request, Response};
use http_body::{Frame, SizeHint};
use kube::{Client, client::Body};
use parking_lot::Mutex;

/// Each takes 5 KB while it is made, and several runs may find the stock empty at once.
const LARGEST_BATCH: usize = 16;

/// Cloning is cheap.
#[derive(Clone, Default)]
pub(super) struct OneShotBodies(Arc<Mutex<Stock>>);

#[derive(Default)]
struct Stock {
    spare: Vec<(Contents, Body)>,
    /// Each batch is twice the last.
    batch: usize,
}

impl OneShotBodies {
    pub(super) async fn filled_with(&self, bytes: Bytes) -> kube::Result<Body> {
        loop {
            let size = {
                let mut stock = self.0.lock();
                if let Some((contents, body)) = stock.spare.pop() {
                    *contents.0.lock() = bytes;
                    return Ok(body);
                }
                stock.batch = (stock.batch * 2).clamp(1, LARGEST_BATCH);
                stock.batch
            };
            let batch = Box::pin(make_batch(size)).await?;
            self.0.lock().spare.extend(batch);
        }
    }
}

async fn make_batch(size: usize) -> kube::Result<Vec<(Contents, Body)>> {
    let respond = |mut request: Request<Body>| {
        let contents = request.extensions_mut().remove::<Contents>().unwrap_or_default();
        std::future::ready(Ok::<_, Infallible>(Response::new(contents)))
    };
    let client = &Client::new(tower::service_fn(respond), "");
    let make = |_| async move {
        let contents = Contents::default();
        let mut request = Request::new(Body::empty());
        request.extensions_mut().insert(contents.clone());
        Ok((contents, client.send(request).await?.into_body()))
    };
    try_join_all((0..size).map(make)).await
}

#[derive(Clone, Default)]
struct Contents(Arc<Mutex<Bytes>>);

impl http_body::Body for Contents {
    type Data = Bytes;
    type Error = Infallible;

    fn poll_frame(
        self: Pin<&mut Self>,
        _: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Infallible>>> {
        let bytes = std::mem::take(&mut *self.0.lock());
        Poll::Ready((!bytes.is_empty()).then(|| Ok(Frame::data(bytes))))
    }

    fn is_end_stream(&self) -> bool {
        self.0.lock().is_empty()
    }

    fn size_hint(&self) -> SizeHint {
        SizeHint::with_exact(self.0.lock().len() as u64)
    }
}
