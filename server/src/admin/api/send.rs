//! Sends a message as a STOMP client would, so that every header, limit and plugin applies to it.

use super::messages::Encoding;
use crate::admin::error::{Error, Result, status_of};
use crate::admin::{Admin, guard::Caller};
use crate::runtime::Stopped;
use axum::{Extension, Json, extract::State, http::StatusCode};
use base64::{Engine, prelude::BASE64_STANDARD};
use mantou_core::{Principal, message::headers, pattern::Pattern};
use std::collections::BTreeMap;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

const EVERYWHERE: [&str; 3] = ["/queue/#", "/topic/#", "/exchange/#"];
/// The headers that make the frame what it is, and so are not the sender's to set.
const FRAMING: [&str; 4] = ["destination", "content-length", "receipt", "transaction"];

/// A message to send.
#[derive(serde::Deserialize, utoipa::ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Outgoing {
    /// A queue, a topic or an exchange, spelt as in STOMP.
    #[schema(example = "/queue/orders")]
    destination: String,
    /// Headers of its SEND, such as `content-type`, `persistent` or `priority`.
    #[serde(default)]
    headers: BTreeMap<String, String>,
    #[serde(default)]
    body: String,
    #[serde(default)]
    encoding: Encoding,
}

impl Outgoing {
    /// A whole session that sends it.
    fn into_frames(self) -> Result<Vec<u8>> {
        let invalid = |message: String| Error(StatusCode::BAD_REQUEST, message);
        let body = match self.encoding {
            Encoding::Text => self.body.into_bytes(),
            Encoding::Base64 => BASE64_STANDARD
                .decode(self.body.replace(char::is_whitespace, ""))
                .map_err(|error| invalid(format!("the body is not base64: {error}")))?,
        };
        let mut frames = b"CONNECT\naccept-version:1.2\nflow:refuse\n\n\0SEND\nreceipt:sent\n".to_vec();
        let start = frames.len();
        headers::put(&mut frames, "destination", &self.destination);
        headers::put(&mut frames, "content-length", body.len().to_string());
        for (name, value) in self.headers.iter().filter(|(name, _)| !FRAMING.contains(&name.as_str())) {
            headers::put(&mut frames, name, value);
        }
        if frames[start..].contains(&0) {
            return Err(invalid("a destination or a header cannot hold a NUL".into()));
        }
        frames.push(b'\n');
        frames.extend(body);
        frames.extend(b"\0DISCONNECT\n\n\0");
        Ok(frames)
    }
}

/// Send a message. The answer comes once it is stored.
#[utoipa::path(post, path = "/api/messages", tag = "messages", request_body = Outgoing,
    responses((status = NO_CONTENT, description = "The broker has it")))]
pub(super) async fn send(
    State(admin): State<Admin>,
    Extension(caller): Extension<Caller>,
    Json(message): Json<Outgoing>,
) -> Result<StatusCode> {
    let frames = message.into_frames()?;
    let send = EVERYWHERE.into_iter().flat_map(Pattern::parse).collect();
    let principal = Principal { name: caller.user, send, subscribe: Vec::new(), expires_at_ms: None };
    let (mut reader, mut writer) = tokio::io::split(admin.operator.0.active()?.connect("admin API".into(), principal));
    let mut answers = Vec::new();
    // A broker that refuses the frame stops reading it, and its ERROR says more than the failed write.
    let _ = tokio::join!(writer.write_all(&frames), reader.read_to_end(&mut answers));
    outcome(&answers)
}

fn outcome(answers: &[u8]) -> Result<StatusCode> {
    let mut frames = answers.split(|&byte| byte == 0);
    if frames.clone().any(|frame| frame.starts_with(b"RECEIPT\n")) {
        return Ok(StatusCode::NO_CONTENT);
    }
    let error = frames
        .find_map(|frame| frame.strip_prefix(b"ERROR\n"))
        .ok_or_else(|| Error::new(StatusCode::SERVICE_UNAVAILABLE, Stopped))?;
    let header = |name| String::from_utf8_lossy(&headers::get(error, name).unwrap_or_default()).into_owned();
    Err(Error(status_of(&header("code")), header("message")))
}
