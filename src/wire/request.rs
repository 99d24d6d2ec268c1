//! Sends requests, with a bound on every wait.

use std::{fmt, sync::LazyLock, time::Duration};

use bytes::Bytes;
use http::{HeaderValue, header};
use kube::{Client, core::Status};
use tokio::time::timeout;

use super::{
    Encoding, Malformed, OBJECT_LIMIT, attempt,
    call::Call,
    decode::{decode_status, unwrap_envelope},
    json::{self, Members},
    response::Response,
};
use crate::Error;

/// The server gives up on a request after 60 s, and should be the one to say so.
const REPLY_TIMEOUT: Duration = Duration::from_secs(65);

/// The `Accept` header of a request whose reply may come in either encoding.
pub(crate) const PROTOBUF_OR_JSON: &str = "application/vnd.kubernetes.protobuf,application/json";

/// The program's name comes first, as audit logs and the server's metrics go by that part.
static USER_AGENT: LazyLock<HeaderValue> = LazyLock::new(|| {
    const RUNTIME: &str = concat!("kubeloop/", env!("CARGO_PKG_VERSION"));
    let program = std::env::current_exe().ok().and_then(|path| Some(path.file_stem()?.to_str()?.to_owned()));
    let named =
        program.and_then(|program| HeaderValue::try_from(format!("{program}/unknown {RUNTIME}")).ok());
    named.unwrap_or(HeaderValue::from_static(RUNTIME))
});

/// A successful response, read whole.
pub(crate) struct Reply {
    /// The server's `Warning` headers, as it sent them.
    pub(crate) warnings: Vec<HeaderValue>,
    pub(crate) created: bool,
    /// It is JSON unless the request accepted protobuf.
    pub(crate) encoding: Encoding,
    pub(crate) bytes: Vec<u8>,
}

impl<'a> Call<'a> {
    /// Sends a request, and waits up to `limit` for the head of the response.
    pub(crate) async fn open(
        self,
        client: &Client,
        request: Result<http::Request<Vec<u8>>, impl fmt::Display>,
        limit: Duration,
    ) -> Result<Response<'a>, Error> {
        let mut request = request.map_err(|error| Error::usage(format!("{self}: {error}")))?;
        if request.headers().get(header::CONTENT_TYPE).is_some_and(|name| name.as_bytes().ends_with(b"+yaml"))
        {
            request = request.map(json::escape_for_yaml);
        }
        let headers = request.headers_mut();
        headers.entry(header::ACCEPT).or_insert(HeaderValue::from_static("application/json"));
        headers.insert(header::USER_AGENT, USER_AGENT.clone());
        // A gzipped watch comes as one member per flush, which kube's decompression does not follow.
        headers.entry(header::ACCEPT_ENCODING).or_insert(HeaderValue::from_static("identity"));
        let sent = timeout(limit, attempt::send(client, request.map(Bytes::from), limit)).await;
        let (head, body) =
            sent.map_err(|_| self.silent(limit))?.map_err(|error| self.broken(&error))?.into_parts();
        let response = Response::new(self, &head, body);
        if head.status.is_success() {
            return Ok(response);
        }
        Err(Box::pin(response.into_refusal(attempt::retry_after(&head.headers), limit)).await)
    }

    /// Sends a request that is answered with one object.
    pub(crate) async fn send(
        self,
        client: &Client,
        request: Result<http::Request<Vec<u8>>, impl fmt::Display>,
    ) -> Result<Reply, Error> {
        let accepted = request.as_ref().ok().and_then(|request| request.headers().get(header::ACCEPT));
        let accepts_protobuf = accepted.is_some_and(|types| types == PROTOBUF_OR_JSON);
        let mut response = self.open(client, request, REPLY_TIMEOUT).await?;
        let encoding = match response.encoding {
            Some(Encoding::Json) => Encoding::Json,
            Some(Encoding::Protobuf) if accepts_protobuf => Encoding::Protobuf,
            _ => return Err(self.malformed(Malformed::Json)),
        };
        let body = response.read_whole(OBJECT_LIMIT, REPLY_TIMEOUT).await?;
        let bytes = match encoding {
            Encoding::Json => self.check_json(body)?,
            Encoding::Protobuf => unwrap_envelope(&body).map_err(|why| self.malformed(why))?.to_vec(),
        };
        Ok(Reply { warnings: response.warnings, created: response.code == 201, encoding, bytes })
    }

    fn check_json(self, json: Vec<u8>) -> Result<Vec<u8>, Error> {
        // Only an API server's answer may pass for an acknowledgement, and each of those has a kind.
        let kind = || Members::new(&json)?.seek(br#""kind""#)?.ok_or(Malformed::Lacks("a kind"))?.value();
        if kind().map_err(|why| self.malformed(why))? == br#""Status""#
            && let Some(failure) = decode_status(Encoding::Json, &json).filter(Status::is_failure)
        {
            return Err(self.refused(failure));
        }
        Ok(json)
    }
}
