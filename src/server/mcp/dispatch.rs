//! From a JSON-RPC message to its reply.

use std::cell::{Cell, OnceCell};
use std::rc::Rc;

use futures_util::future::join_all;
use serde::Serialize;
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Map, Value, json};

use super::catalogue::{self, INSTRUCTIONS};
use super::message::{self, INVALID_PARAMS, INVALID_REQUEST, METHOD_NOT_FOUND, Reply, Request, RpcError, Status};
use super::revision::{self, Headers, Revision};
use crate::answer::Failure;
use crate::config::settings::ToolSet;
use crate::server::audit::Caller;
use crate::server::toolbox::Toolbox;
use crate::text::suggest::excerpt;
use crate::tools;
use crate::workers::Progress;

const MAX_BATCH: usize = 32;
/// The catalogue changes only with an upgrade.
const CACHE_MILLISECONDS: u32 = 300_000;

/// Where notifications go that come before a reply.
pub type Notifier = tokio::sync::mpsc::Sender<String>;

pub struct Dispatcher {
    toolbox: Rc<Toolbox>,
    /// The tools that are listed to a client that does not choose a set.
    default_tool_set: Cell<ToolSet>,
    /// These are made at the first `tools/list`, so that start-up does not pay for them.
    definitions: OnceCell<Vec<Box<RawValue>>>,
}

/// A result, with what the modern revision adds to it.
#[derive(Serialize)]
struct WithMetadata<T> {
    #[serde(flatten)]
    result: T,
    #[serde(flatten)]
    metadata: Option<Value>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct CallResult<'a> {
    content: [Value; 1],
    /// An error has none, since some clients would validate it against the output schema.
    #[serde(skip_serializing_if = "Option::is_none")]
    structured_content: Option<&'a RawValue>,
    is_error: bool,
}

#[derive(Serialize)]
struct ToolList<'a> {
    tools: &'a [Box<RawValue>],
}

impl Dispatcher {
    pub fn new(toolbox: impl Into<Rc<Toolbox>>, default_tool_set: ToolSet) -> Self {
        Self { toolbox: toolbox.into(), default_tool_set: default_tool_set.into(), definitions: OnceCell::new() }
    }

    pub fn set_default_tool_set(&self, tools: ToolSet) {
        self.default_tool_set.set(tools);
    }

    pub fn toolbox(&self) -> &Toolbox {
        &self.toolbox
    }

    /// Returns `None` when no reply is due, as for a notification.
    pub async fn dispatch(
        &self,
        message: Result<Value, RpcError>,
        headers: Option<&Headers>,
        caller: &Caller,
        notify: Option<&Notifier>,
    ) -> Option<Reply> {
        match message {
            Ok(Value::Array(batch)) => self.dispatch_batch(batch, headers, caller).await,
            Ok(message) => self.dispatch_one(message, headers, caller, notify).await,
            Err(error) => Some(refuse(error, None, Revision::of(&Value::Null, headers))),
        }
    }

    async fn dispatch_batch(&self, batch: Vec<Value>, headers: Option<&Headers>, caller: &Caller) -> Option<Reply> {
        let objection = if !revision::allows_batches(headers)
            || batch.iter().any(|one| Revision::of(one, None) == Revision::Modern)
        {
            Some("batches exist only in protocol revision 2025-03-26".to_owned())
        } else if !(1..=MAX_BATCH).contains(&batch.len()) {
            Some(format!("a batch must hold 1 to {MAX_BATCH} messages"))
        } else {
            batch.iter().any(|one| one["method"] == "initialize").then(|| "initialize may not be batched".to_owned())
        };
        if let Some(why) = objection {
            return Some(refuse(
                RpcError::bad_request(INVALID_REQUEST, why),
                None,
                Revision::of(&Value::Null, headers),
            ));
        }
        let replies =
            join_all(batch.into_iter().map(|message| self.dispatch_one(message, headers, caller, None))).await;
        let bodies: Vec<Vec<u8>> = replies.into_iter().flatten().map(|reply| reply.body).collect();
        Reply::batch(&bodies)
    }

    async fn dispatch_one(
        &self,
        message: Value,
        headers: Option<&Headers>,
        caller: &Caller,
        notify: Option<&Notifier>,
    ) -> Option<Reply> {
        let revision = Revision::of(&message, headers);
        let id = message::usable_id(&message).cloned();
        let reply = match Request::from_message(message).transpose()? {
            Ok(request) => self.answer(request, revision, headers, caller, notify).await,
            Err(error) => Err(error),
        };
        Some(reply.unwrap_or_else(|error| refuse(error, id.as_ref(), revision)))
    }

    async fn answer(
        &self,
        request: Request,
        revision: Revision,
        headers: Option<&Headers>,
        caller: &Caller,
        notify: Option<&Notifier>,
    ) -> Result<Reply, RpcError> {
        revision.check(&request, headers)?;
        let Request { id, method, params } = request;
        let capabilities = || json!({"tools": {}});
        match (method.as_str(), revision) {
            ("tools/call", _) => {
                let mut reply = self.call_tool(&id, params, revision, caller, notify).await?;
                // An SDK takes a 503 for the end of its session and cancels its other calls, so such a client gets the
                // error with status 200.
                if reply.status == Status::Busy && revision::has_negotiated(headers) {
                    reply.status = Status::Ok;
                }
                Ok(reply)
            }
            ("tools/list", _) if params.get("cursor").is_some_and(|cursor| !cursor.is_null()) => {
                Err(invalid_params("unknown cursor: the whole list comes in one page"))
            }
            ("tools/list", _) => {
                let define =
                    || self.toolbox.registry().iter().flat_map(|tool| to_raw_value(&catalogue::definition(&**tool)));
                let all = self.definitions.get_or_init(|| define().collect());
                let tools = match headers.and_then(|headers| headers.tools).unwrap_or(self.default_tool_set.get()) {
                    ToolSet::All => all,
                    ToolSet::Core => &all[..tools::core().len()],
                };
                Ok(Reply::result(
                    &id,
                    WithMetadata { result: ToolList { tools }, metadata: cacheable_metadata(revision) },
                ))
            }
            ("server/discover", Revision::Modern) => {
                let versions = revision::supported_versions();
                let result = json!({"supportedVersions": versions, "capabilities": capabilities(), "instructions": INSTRUCTIONS});
                Ok(Reply::result(&id, WithMetadata { result, metadata: cacheable_metadata(revision) }))
            }
            ("initialize", Revision::Legacy) => {
                let asked = params.get("protocolVersion").and_then(Value::as_str);
                let result = json!({
                    "protocolVersion": asked.filter(|version| revision::LEGACY.contains(version)).unwrap_or(revision::LEGACY[0]),
                    "capabilities": capabilities(),
                    "serverInfo": catalogue::server_info(),
                    "instructions": INSTRUCTIONS,
                });
                Ok(Reply::result(&id, result))
            }
            ("ping", Revision::Legacy) => Ok(Reply::result(&id, Map::new())),
            _ => {
                // To a legacy client, 404 means that its session has expired.
                let status = if revision == Revision::Modern { Status::NotFound } else { Status::Ok };
                Err(RpcError::new(status, METHOD_NOT_FOUND, format!("unknown method `{}`", excerpt(&method))))
            }
        }
    }

    async fn call_tool(
        &self,
        id: &Value,
        mut params: Map<String, Value>,
        revision: Revision,
        caller: &Caller,
        notify: Option<&Notifier>,
    ) -> Result<Reply, RpcError> {
        let Some(Value::String(name)) = params.remove("name") else {
            return Err(invalid_params("`name` must be a string"));
        };
        let arguments = match params.remove("arguments") {
            Some(Value::Object(arguments)) => arguments,
            None | Some(Value::Null) => Map::new(),
            Some(_) => return Err(invalid_params("`arguments` must be an object")),
        };
        let token = params
            .get("_meta")
            .and_then(|meta| meta.get("progressToken"))
            .filter(|token| token.is_string() || token.is_number());
        let report = notify.zip(token).map(|(notify, token)| {
            move |progress: usize, total: usize| {
                let params = json!({"progressToken": token, "progress": progress, "total": total});
                // A client that reads slowly just gets fewer of them.
                let _ = notify.try_send(
                    json!({"jsonrpc": "2.0", "method": "notifications/progress", "params": params}).to_string(),
                );
            }
        });
        let outcome =
            self.toolbox.call(caller, &name, arguments, report.as_ref().map(|report| report as Progress)).await;
        let (text, status) = match &outcome {
            Ok(result) => (result.get().to_owned(), Status::Ok),
            Err(Failure::UnknownTool(why)) => return Err(invalid_params(why)),
            Err(failure @ Failure::Busy) => (failure.to_string(), Status::Busy),
            Err(failure) => (failure.to_string(), Status::Ok),
        };
        let content = [json!({"type": "text", "text": text})];
        let result = CallResult { content, structured_content: outcome.as_deref().ok(), is_error: outcome.is_err() };
        Ok(Reply { status, ..Reply::result(id, WithMetadata { result, metadata: metadata(revision) }) })
    }
}

fn invalid_params(why: &str) -> RpcError {
    RpcError::new(Status::Ok, INVALID_PARAMS, why)
}

/// Replies with an error. If the request's id cannot be read, JSON-RPC sends `null`, and the modern revision sends no
/// id.
fn refuse(error: RpcError, id: Option<&Value>, revision: Revision) -> Reply {
    error.reply(id.or((revision == Revision::Legacy).then_some(&Value::Null)))
}

fn metadata(revision: Revision) -> Option<Value> {
    let meta = || json!({"io.modelcontextprotocol/serverInfo": catalogue::server_info()});
    (revision == Revision::Modern).then(|| json!({"resultType": "complete", "_meta": meta()}))
}

fn cacheable_metadata(revision: Revision) -> Option<Value> {
    let mut metadata = metadata(revision)?;
    metadata["ttlMs"] = CACHE_MILLISECONDS.into();
    metadata["cacheScope"] = "public".into();
    Some(metadata)
}
