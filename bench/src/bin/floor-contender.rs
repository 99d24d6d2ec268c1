//! The floor: it reads the bytes, as protobuf where the server has it, and discards them.

use std::sync::Arc;

use anyhow::{Result, bail, ensure};
use http::{Request, header::ACCEPT};
use http_body_util::BodyExt;
use kube::{Client, client::Body};
use kubeloop_bench::{
    PROTOBUF_OR_JSON,
    contender::{self, Invocation, Tally},
};
use serde_json::{Value, json};

const PODS: &str = "/api/v1/pods";
const APPS: &str = "/apis/bench.example.com/v1/apps";

#[tokio::main]
async fn main() -> Result<()> {
    let Invocation { task, client, .. } = Invocation::parse().await?;
    match task.as_str() {
        "pods" => list(client, PODS).await,
        "apps" => list(client, APPS).await,
        "frames" => watch(client).await,
        _ => bail!("unknown task {task:?}"),
    }
}

async fn list(client: Client, path: &'static str) -> Result<()> {
    // On a worker, the reader shares a thread with the connection that feeds it.
    let reader = tokio::spawn(async move {
        let mut bytes = 0;
        read(open(&client, &format!("{path}?resourceVersion=0")).await?, |chunk| bytes += chunk.len())
            .await?;
        anyhow::Ok(bytes)
    });
    let bytes = reader.await??;
    contender::serve(|command| match command {
        ["bytes"] => Ok(json!(bytes)),
        _ => bail!("this task has only the command \"bytes\""),
    })
}

async fn watch(client: Client) -> Result<()> {
    let page: Value = client.request(Request::get(format!("{PODS}?limit=1")).body(Vec::new())?).await?;
    let version = page["metadata"]["resourceVersion"].as_str().unwrap_or_default();
    let body = open(&client, &format!("{PODS}?watch=true&resourceVersion={version}")).await?;
    let tallies = [Arc::new(Tally::default())];
    let (tally, mut frames) = (tallies[0].clone(), Frames::default());
    tokio::spawn(read(body, move |chunk| frames.skip(chunk, || tally.event("", 0))));
    contender::serve(|command| contender::answer_tallies(command, &tallies))
}

async fn open(client: &Client, path: &str) -> Result<Body> {
    let request = Request::get(path).header(ACCEPT, PROTOBUF_OR_JSON);
    let response = client.send(request.body(Body::empty())?).await?;
    ensure!(response.status().is_success(), "{path} answered {}", response.status());
    Ok(response.into_body())
}

async fn read(mut body: Body, mut each: impl FnMut(&[u8])) -> Result<()> {
    while let Some(frame) = body.frame().await {
        each(&frame?.into_data().unwrap_or_default());
    }
    Ok(())
}

/// Finds the ends of length-prefixed frames without keeping them.
#[derive(Default)]
struct Frames {
    prefix: Vec<u8>,
    left: usize,
}

impl Frames {
    fn skip(&mut self, mut chunk: &[u8], mut ended: impl FnMut()) {
        while let [byte, rest @ ..] = chunk {
            if self.left == 0 {
                self.prefix.push(*byte);
                chunk = rest;
                if let Ok(prefix) = self.prefix[..].try_into() {
                    self.left = u32::from_be_bytes(prefix) as usize;
                    self.prefix.clear();
                }
            } else {
                let skipped = self.left.min(chunk.len());
                self.left -= skipped;
                chunk = &chunk[skipped..];
                if self.left == 0 {
                    ended();
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn frames_are_counted_however_the_stream_is_cut() {
        let stream = b"\0\0\0\x02ab\0\0\0\x05\0\0\0\x01c\0\0\0\x09partial";
        for size in 1..=stream.len() {
            let (mut frames, mut count) = (Frames::default(), 0);
            stream.chunks(size).for_each(|chunk| frames.skip(chunk, || count += 1));
            assert_eq!(count, 2, "in chunks of {size}");
        }
    }
}
