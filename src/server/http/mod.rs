//! The HTTP transport. A handler checks who is asking, parses, and sends one message to an actor.

mod access;
mod body;
mod caller;
mod connection;
mod console;
mod fleet;
mod leaf;
mod mcp;
mod occupancy;
mod plain;
mod request_span;
mod server;

use actix::Addr;
use actix_web::http::header;
use actix_web::{HttpRequest, HttpResponse, HttpResponseBuilder, web};
use fleetmind_actors::token::TokenKeeper;
use serde_json::json;

pub use access::Access;
pub use connection::Tls;
pub use leaf::{Leaf, Names, is_certificate_for};
pub use plain::PlainHttp;
pub use server::serve;

use crate::config::settings::Subject;
use crate::server::mcp::Dispatcher;
use crate::server::toolbox::Toolbox;

/// What the handlers share.
pub struct Node {
    pub access: Access,
    pub tokens: Addr<TokenKeeper>,
    pub plain_http: PlainHttp,
    /// In PEM, if the node made it.
    pub own_certificate: Option<String>,
    pub subject: Subject,
    pub dispatcher: Dispatcher,
}

impl Node {
    fn toolbox(&self) -> &Toolbox {
        self.dispatcher.toolbox()
    }
}

fn routes(config: &mut web::ServiceConfig) {
    config
        .service(web::resource(["/mcp", "/mcp/"]).to(mcp::handle))
        .service(web::resource("/healthz").get(healthz).route(web::head().to(healthz)))
        .service(web::resource("/certificate").get(certificate))
        .configure(fleet::routes)
        .configure(console::routes)
        .default_service(web::to(async || refusal(HttpResponse::NotFound(), "no such route; MCP is at POST /mcp")));
}

async fn healthz() -> HttpResponse {
    HttpResponse::Ok().json(json!({"status": "ok"}))
}

async fn certificate(request: HttpRequest, node: web::Data<Node>) -> HttpResponse {
    let none = "this node has made no certificate: it has one from --tls-cert, or listens only on loopback";
    match (caller::admit(&request, &node, caller::Right::Observe).await, &node.own_certificate) {
        (Err(refusal), _) => refusal,
        (Ok(_), Some(pem)) => HttpResponse::Ok().content_type("application/pem-certificate-chain").body(pem.clone()),
        (Ok(_), None) => refusal(HttpResponse::NotFound(), none),
    }
}

/// The body of an error that comes before JSON-RPC begins.
fn refusal(mut response: HttpResponseBuilder, why: &str) -> HttpResponse {
    response.json(json!({"error": why}))
}

/// A 503 that says when to come back.
fn busy() -> HttpResponseBuilder {
    let mut response = HttpResponse::ServiceUnavailable();
    response.insert_header((header::RETRY_AFTER, 1));
    response
}
