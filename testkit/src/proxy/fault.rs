use std::{sync::Arc, time::Duration};

/// What goes wrong with the requests that a [rule](crate::Proxy::inject) matches.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Fault {
    /// The connection is dropped, and nothing is forwarded. Open responses are cut.
    Refuse,
    /// The request reaches the server, but the response, headers included, waits until the rule ends.
    /// Open responses stall too.
    Hold,
    /// The request is forwarded only when the rule ends, and never if its client has given up by then.
    HoldRequest,
    /// Each byte of the response is late by this much, in open responses too. Throughput stays the same.
    Delay(Duration),
    /// This many bytes of the body pass, and the connection is dropped in place of the next. For an open
    /// response they count from now.
    CutAfter(usize),
    /// The request is forwarded, and the connection is dropped when the server answers.
    LoseReply,
    /// The proxy answers, and nothing is forwarded. Open watches are cut, so that they meet this on return.
    /// [`respond`](Self::respond) and [`status`](Self::status) make one.
    #[non_exhaustive]
    Respond {
        /// The HTTP status.
        status: u16,
        /// The `Content-Type` header.
        content_type: String,
        /// The whole body.
        body: Arc<[u8]>,
    },
    /// A watch that resumes from a version asks for version 1 instead, and gets a real 410. Open watches are
    /// cut, so that they resume. The watch that follows a relist is rewritten too: limit the rule with
    /// [`times`](crate::Injected::times), or use a [gap](crate::Proxy::gap).
    Expire,
    /// Protobuf and other encodings are taken out of `Accept`, so that the server answers in JSON.
    JsonOnly,
}

impl Fault {
    /// [Responds](Self::Respond) with any status and body.
    pub fn respond(status: u16, content_type: &str, body: impl AsRef<[u8]>) -> Self {
        Self::Respond { status, content_type: content_type.into(), body: body.as_ref().into() }
    }

    /// [Responds](Self::Respond) as the API server does when it fails: with a `Status` object.
    pub fn status(code: u16, reason: &str, message: &str) -> Self {
        let status = serde_json::json!({
            "apiVersion": "v1", "kind": "Status", "metadata": {}, "status": "Failure",
            "code": code, "reason": reason, "message": message,
        });
        Self::respond(code, "application/json", status.to_string())
    }
}
