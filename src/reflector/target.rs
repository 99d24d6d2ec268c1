//! What is listed and watched, and the requests that ask for it.

use std::{sync::Arc, time::Duration};

use http::header;
use kube::Client;
use tokio::time::timeout;

use super::batching::Batching;
use crate::{
    Error,
    resource::{Key, Kind},
    wire::{Call, Encoding, Header, Malformed, Page, PageEnd, SendOnce},
};

/// How long the server may be silent while it owes data. A busy one queues a request for up to 15 s.
pub(super) const RESPONSE_TIMEOUT: Duration = Duration::from_secs(18);

pub(super) const PAGE_SIZE: &str = "500";

type Request = http::Result<http::Request<Vec<u8>>>;

/// An object as the server sent it.
pub(crate) struct Incoming<'a> {
    pub(crate) header: Header<'a>,
    pub(crate) encoding: Encoding,
    pub(crate) bytes: &'a [u8],
}

/// One kind, in one namespace or in all, under its selectors.
#[derive(Clone)]
pub(crate) struct Target {
    pub(crate) client: Client,
    pub(crate) kind: Arc<Kind>,
    pub(crate) namespace: Option<String>,
    pub(crate) labels: String,
    pub(crate) fields: String,
    /// The kind may not be installed, which is then no failure.
    pub(crate) optional: bool,
    /// Lists come in gzipped pages.
    pub(crate) compressed: bool,
    pub(crate) batching: Arc<Batching>,
}

/// Where an object stands on the server, as its watch would see it.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Located {
    /// The version of the object or, if it is not there, one at which it was not.
    pub(crate) version: String,
    pub(crate) present: bool,
}

impl Target {
    pub(super) fn call(&self, verb: &'static str) -> Call<'_> {
        Call { verb, kind: &self.kind, namespace: self.namespace.as_deref(), name: None }
    }

    /// A list or a watch. Parameters with an empty value are left out.
    pub(super) fn request(&self, verb: &'static str, parameters: &[(&str, &str)], protobuf: bool) -> Request {
        let selectors = [("labelSelector", &*self.labels), ("fieldSelector", &*self.fields)];
        let given = parameters.iter().chain(&selectors).filter(|(_, value)| !value.is_empty());
        let query = form_urlencoded::Serializer::new(String::new()).extend_pairs(given).finish();
        let form = match (self.kind.metadata_only, verb) {
            (false, _) => "",
            (true, "list") => ";as=PartialObjectMetadataList;g=meta.k8s.io;v=v1",
            (true, _) => ";as=PartialObjectMetadata;g=meta.k8s.io;v=v1",
        };
        let accept = if protobuf {
            format!("application/vnd.kubernetes.protobuf{form},application/json{form}")
        } else {
            format!("application/json{form}")
        };
        let path = self.kind.requests(self.namespace.as_deref()).url_path;
        http::Request::get(format!("{path}?{query}")).header(header::ACCEPT, accept).body(Vec::new())
    }

    pub(super) fn page_request(&self, parameters: &[(&str, &str)], protobuf: bool) -> Request {
        let mut request = self.request("list", parameters, protobuf)?;
        if self.compressed {
            request.headers_mut().insert(header::ACCEPT_ENCODING, header::HeaderValue::from_static("gzip"));
        }
        Ok(request)
    }

    /// Asks the server whether this target holds `key` now. That needs no rights beyond the cache's.
    pub(crate) async fn locate(&self, key: &Key) -> Result<Located, Error> {
        let narrowed = Self { namespace: key.namespace().map(Into::into), ..self.named(key.name()) };
        let mut found = None;
        let end = narrowed.list("1", |object| found = Some(object.header.version.into_owned())).await?;
        Ok(Located { present: found.is_some(), version: found.unwrap_or(end.version) })
    }

    pub(crate) fn named(&self, name: &str) -> Self {
        Self { fields: with_name(&self.fields, name), ..self.clone() }
    }

    /// Lists in one short request. An empty `limit` is none.
    pub(crate) async fn list(&self, limit: &str, visit: impl FnMut(Incoming<'_>)) -> Result<PageEnd, Error> {
        self.read_list(self.call("list"), self.request("list", &[("limit", limit)], false), visit).await
    }

    /// Lists everything, a page at a time, and gives the list's version.
    pub(crate) async fn list_pages(
        &self,
        protobuf: bool,
        mut visit: impl FnMut(Incoming<'_>),
    ) -> Result<String, Error> {
        let mut token = String::new();
        loop {
            let request = self.page_request(&[("limit", PAGE_SIZE), ("continue", &token)], protobuf);
            let end = self.read_list(self.call("list"), request, &mut visit).await?;
            if end.next.is_empty() {
                return Ok(end.version);
            }
            if end.next == token {
                return Err(self.call("list").malformed(Malformed::Lacks("a new continue token")));
            }
            token = end.next;
        }
    }

    /// As [`list`](Self::list), but it fails at once if the server asks for a wait.
    pub(super) async fn list_once(
        &self,
        call: Call<'_>,
        limit: &str,
        visit: impl FnMut(Incoming<'_>),
    ) -> Result<PageEnd, Error> {
        let mut request = self.request("list", &[("limit", limit)], false);
        if let Ok(request) = &mut request {
            request.extensions_mut().insert(SendOnce::default());
        }
        self.read_list(call, request, visit).await
    }

    async fn read_list(
        &self,
        call: Call<'_>,
        request: Request,
        mut visit: impl FnMut(Incoming<'_>),
    ) -> Result<PageEnd, Error> {
        let read = async {
            let mut response = call.open(&self.client, request, RESPONSE_TIMEOUT).await?;
            let encoding = response.encoding()?;
            let mut page = Page::new(encoding);
            while let Some(chunk) = response.chunk().await? {
                page.push(&chunk);
                while let Some(object) = page.read().map_err(|why| call.malformed(why))? {
                    let header = Header::scan(encoding, object).map_err(|why| call.malformed(why))?;
                    visit(Incoming { header, encoding, bytes: object });
                }
            }
            page.finish().map_err(|why| call.malformed(why))
        };
        timeout(RESPONSE_TIMEOUT, read).await.map_err(|_| call.silent(RESPONSE_TIMEOUT))?
    }
}

/// Narrows a field selector, which may be empty, to one name.
pub(crate) fn with_name(fields: &str, name: &str) -> String {
    format!("{fields}{}{}", if fields.is_empty() { "" } else { "," }, name_selector(name))
}

/// A field selector for one name. The names of some kinds may hold the selector's own punctuation.
pub(crate) fn name_selector(name: &str) -> String {
    format!("metadata.name={}", name.replace('\\', r"\\").replace(',', r"\,").replace('=', r"\="))
}
