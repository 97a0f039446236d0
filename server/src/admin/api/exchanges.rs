//! Exchanges and their bindings.

use super::{Sorted, done};
use crate::admin::{Admin, error::Result};
use axum::extract::{Path, Query, State};
use axum::{Json, http::StatusCode};
use mantou_core::admin::{BindingSort, Exchange, ExchangeSort, Listing, Page};
use mantou_core::config::{Binding, ExchangeKind};
use serde::Deserialize;
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::{router::OpenApiRouter, routes};

pub(super) fn routes() -> OpenApiRouter<Admin> {
    OpenApiRouter::new()
        .routes(routes!(list_exchanges))
        .routes(routes!(declare_exchange, delete_exchange))
        .routes(routes!(list_bindings, bind, unbind))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
struct ExchangePath {
    /// The exchange's name.
    #[param(example = "amq.direct")]
    name: String,
}

/// An exchange to declare.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Declaration {
    kind: ExchangeKind,
}

/// The far end of a binding.
#[derive(Deserialize, ToSchema, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
struct Target {
    /// The queue.
    queue: String,
    /// The binding key.
    #[serde(default)]
    key: String,
}

impl Target {
    fn of(self, exchange: ExchangePath) -> Binding {
        Binding { exchange: exchange.name, key: self.key, queue: self.queue }
    }
}

/// List the exchanges.
#[utoipa::path(get, path = "/api/exchanges", tag = "exchanges",
    params(Listing, ("sort" = inline(Option<ExchangeSort>), Query)),
    responses((status = OK, description = "A page of them", body = Page<Exchange>)))]
async fn list_exchanges(
    State(admin): State<Admin>,
    Query(listing): Query<Listing>,
    Query(Sorted { sort }): Query<Sorted<ExchangeSort>>,
) -> Result<Json<Page<Exchange>>> {
    Ok(Json(admin.operator.exchanges(listing, sort).await?))
}

/// Declare an exchange. One that exists must be of the same kind.
#[utoipa::path(put, path = "/api/exchanges/{name}", tag = "exchanges", params(ExchangePath),
    request_body = Declaration, responses((status = NO_CONTENT, description = "It exists")))]
async fn declare_exchange(
    State(admin): State<Admin>,
    Path(path): Path<ExchangePath>,
    Json(Declaration { kind }): Json<Declaration>,
) -> Result<StatusCode> {
    done(admin.operator.declare_exchange(path.name, kind).await)
}

/// Delete an exchange, with its bindings.
#[utoipa::path(delete, path = "/api/exchanges/{name}", tag = "exchanges", params(ExchangePath),
    responses((status = NO_CONTENT, description = "It is gone")))]
async fn delete_exchange(State(admin): State<Admin>, Path(path): Path<ExchangePath>) -> Result<StatusCode> {
    done(admin.operator.delete_exchange(path.name).await)
}

/// List an exchange's bindings.
#[utoipa::path(get, path = "/api/exchanges/{name}/bindings", tag = "exchanges",
    params(ExchangePath, Listing, ("sort" = inline(Option<BindingSort>), Query)),
    responses((status = OK, description = "A page of them", body = Page<Binding>)))]
async fn list_bindings(
    State(admin): State<Admin>,
    Path(path): Path<ExchangePath>,
    Query(listing): Query<Listing>,
    Query(Sorted { sort }): Query<Sorted<BindingSort>>,
) -> Result<Json<Page<Binding>>> {
    Ok(Json(admin.operator.bindings(path.name, listing, sort).await?))
}

/// Bind a queue to an exchange. The queue is created if it does not exist.
#[utoipa::path(post, path = "/api/exchanges/{name}/bindings", tag = "exchanges", params(ExchangePath),
    request_body = Target, responses((status = NO_CONTENT, description = "It is bound")))]
async fn bind(
    State(admin): State<Admin>,
    Path(path): Path<ExchangePath>,
    Json(target): Json<Target>,
) -> Result<StatusCode> {
    done(admin.operator.bind(target.of(path)).await)
}

/// Remove a binding. The queue and its messages stay.
#[utoipa::path(delete, path = "/api/exchanges/{name}/bindings", tag = "exchanges", params(ExchangePath, Target),
    responses((status = NO_CONTENT, description = "It is gone")))]
async fn unbind(
    State(admin): State<Admin>,
    Path(path): Path<ExchangePath>,
    Query(target): Query<Target>,
) -> Result<StatusCode> {
    done(admin.operator.unbind(target.of(path)).await)
}
