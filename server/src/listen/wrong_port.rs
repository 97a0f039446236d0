//! Tells a client that has come to the other STOMP port where to go, in the protocol that it speaks.

use crate::config::Listener;
use axum::http::uri::Authority;

const HTTP_METHODS: [&str; 5] = ["GET ", "HEAD ", "POST ", "PUT ", "OPTIONS "];
const STOMP_OPENINGS: [&str; 4] = ["CONNECT\n", "CONNECT\r\n", "STOMP\n", "STOMP\r\n"];

fn starts_with_any(bytes: &[u8], openings: &[&str]) -> bool {
    openings.iter().any(|opening| bytes.starts_with(opening.as_bytes()))
}

/// The answer to the first bytes on the TCP port, if they are an HTTP request.
pub(super) fn answer_http(first: &[u8], ws: Listener) -> Option<String> {
    if !ws.is_on() || !starts_with_any(first, &HTTP_METHODS) {
        return None;
    }
    let request = String::from_utf8_lossy(first);
    let mut headers = request.lines().filter_map(|line| line.split_once(':'));
    let host = headers.find(|(name, _)| name.eq_ignore_ascii_case("host"));
    let host = host.and_then(|(_, value)| value.trim().parse::<Authority>().ok());
    let (host, port) = (host.as_ref().map_or("HOST", Authority::host), ws.address.port());
    let scheme = if ws.tls { "wss" } else { "ws" };
    let body = format!("This port is for STOMP over TCP. For WebSocket, connect to {scheme}://{host}:{port}/ws\n");
    // Many WebSocket clients show only the status line.
    Some(format!(
        "HTTP/1.1 400 WebSocket is on port {port}\r\nContent-Type: text/plain\r\nX-Content-Type-Options: nosniff\r\n\
         Content-Length: {}\r\nConnection: close\r\n\r\n{body}",
        body.len()
    ))
}

/// The answer to the first bytes on the WebSocket port, if they are a STOMP frame.
pub(super) fn answer_stomp(first: &[u8], stomp: Listener) -> Option<String> {
    (stomp.is_on() && starts_with_any(first, &STOMP_OPENINGS)).then(|| {
        let message = format!("this port is for WebSocket; STOMP over TCP is on port {}", stomp.address.port());
        format!("ERROR\nmessage:{message}\ncode:invalid\nretry:false\nfatal:true\n\n\0\n")
    })
}
