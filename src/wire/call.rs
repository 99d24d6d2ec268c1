//! What a request is for, and the errors that name it.

use std::{fmt, io, time::Duration};

use kube::core::Status;

use super::malformed::Malformed;
use crate::{
    Error, ErrorKind, Key,
    error::{OWN_FAULTS, SERVER_FAULTS, abridge, causes, describe},
    resource::Kind,
};

/// How much of the server's message an error repeats.
const MESSAGE_LIMIT: usize = 2048;

/// `ENFILE` and `EMFILE`, on Linux and macOS alike.
const OUT_OF_FILES: [i32; 2] = [23, 24];

/// What a request is for. Its errors start with this.
#[derive(Clone, Copy)]
pub(crate) struct Call<'a> {
    pub(crate) verb: &'static str,
    pub(crate) kind: &'a Kind,
    pub(crate) namespace: Option<&'a str>,
    pub(crate) name: Option<&'a str>,
}

impl<'a> Call<'a> {
    pub(crate) fn on(verb: &'static str, kind: &'a Kind, key: &'a Key) -> Self {
        let name = Some(key.name()).filter(|name| !name.is_empty());
        Self { verb, kind, namespace: key.namespace(), name }
    }

    /// The request or its response was lost on the way.
    pub(super) fn broken(self, error: &kube::Error) -> Error {
        let mut codes = causes(error).filter_map(|cause| cause.downcast_ref::<io::Error>()?.raw_os_error());
        let fix = if cfg!(unix) && codes.any(|code| OUT_OF_FILES.contains(&code)) {
            "; the process has run out of files, as each watch holds a socket in HTTP/1.1: raise its limit \
             (`ulimit -n`), or use `kubeloop::http2::client`"
        } else {
            ""
        };
        self.unreachable(&format!("{}{fix}", describe(error)))
    }

    pub(crate) fn malformed(self, why: Malformed) -> Error {
        Error::new(ErrorKind::Malformed, format!("{self}: {why}"))
    }

    pub(crate) fn silent(self, limit: Duration) -> Error {
        self.unreachable(&format!("the server sent nothing for {} s", limit.as_secs()))
    }

    pub(crate) fn unreachable(self, why: &str) -> Error {
        Error::new(ErrorKind::Unreachable, format!("{self}: {why}"))
    }

    pub(crate) fn refused(self, mut status: Status) -> Error {
        let lacks_rights = status.message.contains(" cannot ") && !status.message.contains("webhook");
        if self.kind.is_secret() && !matches!(self.verb, "get" | "list" | "watch") {
            withhold_values(&mut status);
        }
        let message = abridge(&status.message, MESSAGE_LIMIT);
        let fix = match (status.code, self.verb) {
            (401, _) => "; check the credentials in the kubeconfig or service account",
            (403, _) if lacks_rights && self.namespace.is_some() => {
                "; grant this verb with RBAC (`Manager::cluster_role` gives the rules that a manager needs); a \
                 namespace that is being deleted has lost its RoleBindings and takes no new one, so bind that role \
                 with a ClusterRoleBinding until it has gone"
            }
            (403, _) if lacks_rights => {
                "; grant this verb with RBAC (`Manager::cluster_role` gives the rules that a manager needs)"
            }
            (404, "list" | "watch") => {
                "; the server does not serve this kind, so check that its CRD is installed"
            }
            _ => "",
        };
        let answer = format!("{} {}", status.code, status.reason);
        Error::refused(format!("{self}: {message} ({}){fix}", answer.trim_end()), status)
    }
}

/// The one phrase of a cause that is kept for a Secret, as recreating one depends on it.
const IMMUTABLE: &str = "field is immutable";

/// Validation and admission quote what they reject, so the fields' names must do.
fn withhold_values(status: &mut Status) {
    let mut fields = Vec::new();
    for cause in status.details.iter_mut().flat_map(|details| &mut details.causes) {
        cause.message = if cause.message.contains(IMMUTABLE) { IMMUTABLE.into() } else { String::new() };
        fields.push(cause.field.as_str());
    }
    // The server's own account of a quota holds only the quota's name and figures.
    if let Some(start) =
        status.message.find("exceeded quota: ").filter(|_| !status.message.contains("denied"))
    {
        status.message.drain(..start);
        return;
    }
    let fault = OWN_FAULTS.into_iter().chain(SERVER_FAULTS).find(|phrase| status.message.contains(phrase));
    status.message = "the server's message is withheld, as it may quote the Secret".into();
    if let Some(phrase) = fault {
        status.message.extend(["; it mentions \"", phrase, "\""]);
    }
    if !fields.is_empty() {
        status.message.extend(["; it concerns ", &fields.join(", ")]);
    }
    // A webhook chooses the reason too, and some put their whole message there.
    if !status.reason.bytes().all(|byte| byte.is_ascii_alphabetic()) {
        status.reason.clear();
    }
}

impl fmt::Display for Call<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "cannot {} {}", self.verb, self.kind)?;
        if let Some(name) = self.name {
            write!(f, " {name:?}")?;
        }
        match self.namespace {
            Some(namespace) => write!(f, " in namespace {namespace:?}"),
            None if self.kind.namespaced => f.write_str(" in all namespaces"),
            None => Ok(()),
        }
    }
}
