//! `/ui/`: the console's static files. They hold nothing of this host, so they need no token.

use actix_web::http::header::{self, ContentType, ETag, EntityTag, IfNoneMatch};
use actix_web::{HttpMessage, HttpRequest, HttpResponse, guard, web};
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use rust_embed::Embed;

use super::caller::reason_to_refuse;
use super::{ServerState, refusal};

/// `connect-src` is open because only the browser knows the model's URL. Trusted Types with no policy make every way of
/// turning a string into markup or script throw.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src *; \
    base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'";

#[derive(Embed)]
#[folder = "web/"]
struct Files;

pub(super) fn routes(config: &mut web::ServiceConfig) {
    let reading = || web::route().guard(guard::Any(guard::Get()).or(guard::Head()));
    // The location is relative, so that it works behind a proxy that adds a prefix.
    let redirect = async || HttpResponse::Found().insert_header((header::LOCATION, "ui/")).finish();
    config
        .service(web::resource(["/", "/ui"]).guard(guard::Get()).to(redirect))
        .service(web::resource("/ui/{path:.*}").route(reading().to(file)));
}

async fn file(request: HttpRequest, path: web::Path<String>, state: web::Data<ServerState>) -> HttpResponse {
    // A page whose Origin is not allowed must still load, to show the refusal that its first call gets.
    if let Some(why) = reason_to_refuse(None, &request, &state) {
        // This is plain text, since a person reads it in the browser in place of the page.
        return HttpResponse::Forbidden().insert_header(ContentType::plaintext()).body(why);
    }
    let path = if path.is_empty() { "index.html" } else { &path };
    let (Some(file), Some(media_type)) = (Files::get(path), media_type(path)) else {
        return refusal(HttpResponse::NotFound(), "the console has no such file; it starts at /ui/");
    };
    let tag = EntityTag::new_strong(BASE64_URL_SAFE_NO_PAD.encode(file.metadata.sha256_hash()));
    let is_cached =
        matches!(request.get_header(), Some(IfNoneMatch::Items(tags)) if tags.iter().any(|held| held.weak_eq(&tag)));
    let mut response = if is_cached { HttpResponse::NotModified() } else { HttpResponse::Ok() };
    response
        .content_type(media_type)
        .insert_header(ETag(tag))
        // Files are always revalidated, so that an upgrade never mixes old modules with new.
        .insert_header((header::CACHE_CONTROL, "no-cache"))
        .insert_header((header::CONTENT_SECURITY_POLICY, POLICY))
        .insert_header((header::X_CONTENT_TYPE_OPTIONS, "nosniff"))
        .insert_header((header::REFERRER_POLICY, "no-referrer"));
    if is_cached { response.finish() } else { response.body(file.data) }
}

fn media_type(path: &str) -> Option<&'static str> {
    match path.rsplit_once('.')?.1 {
        "html" => Some("text/html; charset=utf-8"),
        "css" => Some("text/css; charset=utf-8"),
        "js" => Some("text/javascript; charset=utf-8"),
        "svg" => Some("image/svg+xml"),
        _ => None,
    }
}
