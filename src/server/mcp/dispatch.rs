//! From a JSON-RPC message to its reply.

use std::cell::OnceCell;
use std::rc::Rc;

use futures_util::future::join_all;
use serde::Serialize;
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Map, Value, json};

use super::catalogue::{self, INSTRUCTIONS};
use super::era::{self, Era, Headers};
use super::message::{self, INVALID_PARAMS, INVALID_REQUEST, METHOD_NOT_FOUND, Reply, Request, RpcError, Status};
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
    default_tool_set: ToolSet,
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
        Self { toolbox: toolbox.into(), default_tool_set, definitions: OnceCell::new() }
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
            Err(error) => Some(refuse(error, None, Era::of(&Value::Null, headers))),
        }
    }

    async fn dispatch_batch(&self, batch: Vec<Value>, headers: Option<&Headers>, caller: &Caller) -> Option<Reply> {
        let objection = if !era::allows_batches(headers) || batch.iter().any(|one| Era::of(one, None) == Era::Modern) {
            Some("batches exist only in protocol revision 2025-03-26".to_owned())
        } else if !(1..=MAX_BATCH).contains(&batch.len()) {
            Some(format!("a batch must hold 1 to {MAX_BATCH} messages"))
        } else {
            batch.iter().any(|one| one["method"] == "initialize").then(|| "initialize may not be batched".to_owned())
        };
        if let Some(why) = objection {
            return Some(refuse(RpcError::bad_request(INVALID_REQUEST, why), None, Era::of(&Value::Null, headers)));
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
        let era = Era::of(&message, headers);
        let id = message::usable_id(&message).cloned();
        let reply = match Request::from_message(message).transpose()? {
            Ok(request) => self.answer(request, era, headers, caller, notify).await,
            Err(error) => Err(error),
        };
        Some(reply.unwrap_or_else(|error| refuse(error, id.as_ref(), era)))
    }

    async fn answer(
        &self,
        request: Request,
        era: Era,
        headers: Option<&Headers>,
        caller: &Caller,
        notify: Option<&Notifier>,
    ) -> Result<Reply, RpcError> {
        era.check(&request, headers)?;
        let Request { id, method, params } = request;
        let capabilities = || json!({"tools": {}});
        match (method.as_str(), era) {
            ("tools/call", _) => {
                let mut reply = self.call_tool(&id, params, era, caller, notify).await?;
                // An SDK takes a 503 for the end of its session and cancels its other calls, so such a client gets the
                // error with status 200.
                if reply.status == Status::Busy && era::has_negotiated(headers) {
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
                let tools = match headers.and_then(|headers| headers.tools).unwrap_or(self.default_tool_set) {
                    ToolSet::All => all,
                    ToolSet::Core => &all[..tools::core().len()],
                };
                Ok(Reply::result(&id, WithMetadata { result: ToolList { tools }, metadata: cacheable_metadata(era) }))
            }
            ("server/discover", Era::Modern) => {
                let versions = era::supported_versions();
                let result = json!({"supportedVersions": versions, "capabilities": capabilities(), "instructions": INSTRUCTIONS});
                Ok(Reply::result(&id, WithMetadata { result, metadata: cacheable_metadata(era) }))
            }
            ("initialize", Era::Legacy) => {
                let asked = params.get("protocolVersion").and_then(Value::as_str);
                let result = json!({
                    "protocolVersion": asked.filter(|version| era::LEGACY.contains(version)).unwrap_or(era::LEGACY[0]),
                    "capabilities": capabilities(),
                    "serverInfo": catalogue::server_info(),
                    "instructions": INSTRUCTIONS,
                });
                Ok(Reply::result(&id, result))
            }
            ("ping", Era::Legacy) => Ok(Reply::result(&id, Map::new())),
            _ => {
                // To a legacy client, 404 means that its session has expired.
                let status = if era == Era::Modern { Status::NotFound } else { Status::Ok };
                Err(RpcError::new(status, METHOD_NOT_FOUND, format!("unknown method `{}`", excerpt(&method))))
            }
        }
    }

    async fn call_tool(
        &self,
        id: &Value,
        mut params: Map<String, Value>,
        era: Era,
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
        Ok(Reply { status, ..Reply::result(id, WithMetadata { result, metadata: metadata(era) }) })
    }
}

fn invalid_params(why: &str) -> RpcError {
    RpcError::new(Status::Ok, INVALID_PARAMS, why)
}

/// Replies with an error. If the request's id cannot be read, JSON-RPC sends `null`, and the modern revision sends no
/// id.
fn refuse(error: RpcError, id: Option<&Value>, era: Era) -> Reply {
    error.reply(id.or((era == Era::Legacy).then_some(&Value::Null)))
}

fn metadata(era: Era) -> Option<Value> {
    let meta = || json!({"io.modelcontextprotocol/serverInfo": catalogue::server_info()});
    (era == Era::Modern).then(|| json!({"resultType": "complete", "_meta": meta()}))
}

fn cacheable_metadata(era: Era) -> Option<Value> {
    let mut metadata = metadata(era)?;
    metadata["ttlMs"] = CACHE_MILLISECONDS.into();
    metadata["cacheScope"] = "public".into();
    Some(metadata)
}
