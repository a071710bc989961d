//! JSON-RPC messages, in and out.

use serde::Serialize;
use serde_json::{Map, Value, json};

/// What a reply means to a transport that has status codes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Status {
    Ok,
    BadRequest,
    NotFound,
    Busy,
}

#[derive(Clone, Debug)]
pub struct Reply {
    pub status: Status,
    pub body: Vec<u8>,
}

impl Reply {
    /// The error reply to a message that could not be passed on, if the message is due a reply.
    pub fn undelivered(message: &Value, why: &str) -> Option<Self> {
        let error = |id| RpcError::new(Status::Ok, INTERNAL_ERROR, why).reply(Some(id));
        let Value::Array(batch) = message else { return usable_id(message).map(error) };
        let bodies: Vec<Vec<u8>> = batch.iter().filter_map(usable_id).map(|id| error(id).body).collect();
        Self::batch(&bodies)
    }

    pub(super) fn batch(bodies: &[Vec<u8>]) -> Option<Self> {
        (!bodies.is_empty()).then(|| Self { status: Status::Ok, body: [b"[", &bodies.join(&b',')[..], b"]"].concat() })
    }

    pub(super) fn result(id: &Value, result: impl Serialize) -> Self {
        #[derive(Serialize)]
        struct Response<'a, T> {
            jsonrpc: &'static str,
            id: &'a Value,
            result: T,
        }
        match serde_json::to_vec(&Response { jsonrpc: "2.0", id, result }) {
            Ok(body) => Self { status: Status::Ok, body },
            Err(error) => RpcError::new(Status::Ok, INTERNAL_ERROR, error.to_string()).reply(Some(id)),
        }
    }
}

pub(super) const PARSE_ERROR: i32 = -32700;
pub(super) const INVALID_REQUEST: i32 = -32600;
pub(super) const METHOD_NOT_FOUND: i32 = -32601;
pub(super) const INVALID_PARAMS: i32 = -32602;
const INTERNAL_ERROR: i32 = -32603;
pub(super) const HEADER_MISMATCH: i32 = -32020;
pub(super) const UNSUPPORTED_VERSION: i32 = -32022;

#[derive(Debug, Serialize)]
pub struct RpcError {
    #[serde(skip)]
    status: Status,
    code: i32,
    message: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) data: Option<Box<Value>>,
}

impl RpcError {
    pub(super) fn new(status: Status, code: i32, message: impl Into<String>) -> Self {
        Self { status, code, message: message.into(), data: None }
    }

    pub(super) fn bad_request(code: i32, message: impl Into<String>) -> Self {
        Self::new(Status::BadRequest, code, message)
    }

    pub(super) fn reply(self, id: Option<&Value>) -> Reply {
        let response = match id {
            Some(id) => json!({"jsonrpc": "2.0", "id": id, "error": self}),
            None => json!({"jsonrpc": "2.0", "error": self}),
        };
        Reply { status: self.status, body: response.to_string().into_bytes() }
    }
}

pub fn parse(bytes: &[u8]) -> Result<Value, RpcError> {
    crate::text::json::parse(bytes).map_err(|why| RpcError::bad_request(PARSE_ERROR, why))
}

pub(super) struct Request {
    pub id: Value,
    pub method: String,
    pub params: Map<String, Value>,
}

pub(super) fn usable_id(message: &Value) -> Option<&Value> {
    message.get("id").filter(|id| id.is_string() || id.is_i64() || id.is_u64())
}

impl Request {
    /// `None` for a notification or a response, which get no reply.
    pub fn from_message(mut message: Value) -> Result<Option<Self>, RpcError> {
        let invalid = |why: &str| Err(RpcError::bad_request(INVALID_REQUEST, why));
        if message["jsonrpc"] != "2.0" {
            return invalid("not a JSON-RPC message: it must be an object with \"jsonrpc\": \"2.0\"");
        }
        let Some(method) = message["method"].as_str().map(str::to_owned) else {
            let is_response = message.get("result").or(message.get("error")).is_some();
            return if is_response { Ok(None) } else { invalid("`method` must be a string") };
        };
        if message.get("id").is_none() {
            return Ok(None);
        }
        let Some(id) = usable_id(&message).cloned() else { return invalid("`id` must be a string or an integer") };
        match message["params"].take() {
            Value::Object(params) => Ok(Some(Self { id, method, params })),
            Value::Null => Ok(Some(Self { id, method, params: Map::new() })),
            _ => invalid("`params` must be an object"),
        }
    }
}
