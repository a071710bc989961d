//! The HTTP transport. A handler checks who is asking, parses, and sends one message to an actor.

mod access;
mod body;
mod caller;
mod connection;
mod console;
mod fleet;
mod mcp;
mod metrics;
mod open_connections;
mod orders;
mod plain;
mod policy;
mod request_span;
mod self_signed;
mod server;

use std::cell::RefCell;
use std::rc::Rc;

use actix_web::http::header;
use actix_web::{HttpRequest, HttpResponse, HttpResponseBuilder, web};
use fleetmind_actors::supervisor::{ActorError, ActorRef, unresponsive_actors};
use fleetmind_actors::token::TokenKeeper;
use serde_json::json;

pub use connection::Tls;
pub use policy::ClientPolicy;
pub use self_signed::{SelfSigned, is_certificate_for};
pub use server::serve;

use crate::config::settings::InputPaths;
use crate::server::mcp::Dispatcher;
use crate::server::toolbox::Toolbox;

/// What the handlers share.
pub struct ServerState {
    /// A reload replaces it.
    pub policy: Rc<RefCell<ClientPolicy>>,
    pub tokens: ActorRef<TokenKeeper>,
    pub input_paths: InputPaths,
    pub dispatcher: Rc<Dispatcher>,
}

impl ServerState {
    fn toolbox(&self) -> &Toolbox {
        self.dispatcher.toolbox()
    }
}

fn routes(config: &mut web::ServiceConfig) {
    config
        .service(web::resource(["/mcp", "/mcp/"]).to(mcp::handle))
        .service(web::resource("/healthz").get(healthz).route(web::head().to(healthz)))
        .service(web::resource("/certificate").get(certificate))
        .service(web::resource("/metrics").get(metrics::handle))
        .configure(fleet::routes)
        .configure(orders::routes)
        .configure(console::routes)
        .default_service(web::to(async || refusal(HttpResponse::NotFound(), "no such route; MCP is at POST /mcp")));
}

/// This takes no token, so it names the actors that do not answer but leaves the cause to the log.
async fn healthz() -> HttpResponse {
    match unresponsive_actors().await.as_slice() {
        [] => HttpResponse::Ok().json(json!({"status": "ok"})),
        actors => busy().json(json!({"status": "failing", "unresponsive_actors": actors})),
    }
}

async fn certificate(request: HttpRequest, state: web::Data<ServerState>) -> HttpResponse {
    let none = "this node has made no certificate: it has one from --tls-cert, or listens only on loopback";
    let admitted = caller::admit(&request, &state, caller::Right::Observe).await;
    let own_certificate = state.policy.borrow().self_signed.as_ref().map(|own| own.certificate.clone());
    match (admitted, own_certificate) {
        (Err(refusal), _) => refusal,
        (Ok(_), Some(pem)) => HttpResponse::Ok().content_type("application/pem-certificate-chain").body(pem),
        (Ok(_), None) => refusal(HttpResponse::NotFound(), none),
    }
}

/// The body of an error that comes before JSON-RPC begins.
fn refusal(mut response: HttpResponseBuilder, why: &str) -> HttpResponse {
    response.json(json!({"error": why}))
}

fn actor_failure(error: ActorError) -> HttpResponse {
    refusal(HttpResponse::InternalServerError(), &error.to_string())
}

/// A 503 that says when to come back.
fn busy() -> HttpResponseBuilder {
    let mut response = HttpResponse::ServiceUnavailable();
    response.insert_header((header::RETRY_AFTER, 1));
    response
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use actix_web::body::to_bytes;
    use fleetmind_actors::history::{Moment, Recorder, Source, StoredState, Survey, Values};
    use fleetmind_actors::supervisor::statuses;
    use futures_util::future::LocalBoxFuture;

    use super::*;
    use crate::server::metrics::{Health, Metrics, text};

    /// The recorder samples as it starts, so this keeps it in a panic loop.
    struct Panicking;

    impl Source for Panicking {
        fn resume(&self, _: StoredState) {}

        fn sample(self: Rc<Self>) -> LocalBoxFuture<'static, Option<(Moment, Values)>> {
            std::panic::resume_unwind(Box::new("a secret"))
        }

        fn survey(self: Rc<Self>, _: bool) -> LocalBoxFuture<'static, Option<Survey>> {
            Box::pin(async { None })
        }
    }

    #[test]
    fn an_actor_in_a_panic_loop_fails_healthz_and_shows_in_the_metrics() {
        actix::System::new().block_on(async {
            assert_eq!(healthz().await.status(), 200);
            let _recorder = Recorder::supervised(Rc::new(Panicking), Duration::from_secs(10), None, Default::default());
            let response = healthz().await;
            assert_eq!(response.status(), 503);
            let body = to_bytes(response.into_body()).await.unwrap();
            assert_eq!(body, r#"{"status":"failing","unresponsive_actors":["Recorder"]}"#);

            let registry = Metrics::default().registry(0, None, Health::default());
            let (metrics, restarts) = (text(&registry).unwrap(), statuses()[0].restarts);
            assert!(
                restarts >= 2 && metrics.contains(&format!("actor_restarts_total{{actor=\"Recorder\"}} {restarts}\n"))
            );
            assert!(metrics.contains("fleetmind_actor_up{actor=\"Recorder\"} 0\n"), "{metrics}");
        });
    }
}
