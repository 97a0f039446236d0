//! The console's files, which are built into the binary.

use super::error::{Error, Result};
use axum::http::{Method, StatusCode, Uri, header::CONTENT_TYPE};
use axum::response::{IntoResponse, Response};

/// The folder of what is served without a login.
pub(super) const PUBLIC: &str = "/public/";

/// `console` is a link to `www/console`. Unlike a path out of the crate, `cargo package` follows it.
#[derive(rust_embed::Embed)]
#[folder = "console"]
struct Files;

pub(super) fn login_page() -> Result<Response> {
    serve("public/login.html")
}

/// Answers whatever the API has no route for.
pub(super) async fn file(method: Method, uri: Uri) -> Result<Response> {
    match uri.path().trim_start_matches('/') {
        path if !method.is_safe() => Err(Error::new(StatusCode::NOT_FOUND, format!("nothing takes {method} /{path}"))),
        "" => serve("index.html"),
        path => serve(path),
    }
}

fn serve(path: &str) -> Result<Response> {
    let file = Files::get(path).ok_or_else(|| Error::new(StatusCode::NOT_FOUND, format!("nothing is at /{path}")))?;
    Ok(([(CONTENT_TYPE, format!("{}; charset=utf-8", file.metadata.mimetype()))], file.data).into_response())
}
