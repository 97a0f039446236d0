//! Where a broker is.

use std::{fmt, str::FromStr};
use url::{Host, Url};

/// A broker's address: `tcp://`, `tls://`, `ws://` or `wss://`. With no scheme it is TCP.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Address {
    pub(super) url: Url,
    pub(super) host: String,
    pub(super) port: u16,
    pub(super) tls: bool,
    pub(super) websocket: bool,
}

impl FromStr for Address {
    type Err = String;

    /// An error never quotes the text, which may hold a password.
    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        let url = if text.contains("://") { Url::parse(text) } else { Url::parse(&format!("tcp://{text}")) };
        let url = url.map_err(|error| format!("not a broker's address, such as tcp://localhost:61613: {error}"))?;
        let (tls, websocket, default_port) = match url.scheme() {
            "tcp" | "stomp" => (false, false, 61613),
            "tls" | "ssl" | "stomp+ssl" => (true, false, 61613),
            "ws" => (false, true, 80),
            "wss" => (true, true, 443),
            other => return Err(format!("a broker's address starts with tcp, tls, ws or wss, not {other}")),
        };
        if !url.username().is_empty() || url.password().is_some() {
            return Err("give the login and the passcode by themselves, not in the address, which gets logged".into());
        }
        let host = match url.host() {
            Some(Host::Ipv6(address)) => address.to_string(),
            Some(host) => host.to_string(),
            None => return Err("a broker's address needs a host".into()),
        };
        Ok(Self { host, port: url.port().unwrap_or(default_port), tls, websocket, url })
    }
}

impl fmt::Display for Address {
    /// Leaves out the query, where some proxies take a token.
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.url[..url::Position::AfterPath])
    }
}
