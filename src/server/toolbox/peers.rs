//! Answering another node's call, or its request for findings.

use std::rc::Rc;
use std::time::Duration;

use serde_json::value::RawValue;
use tokio::time::Instant;

use super::{Toolbox, to_json};
use crate::fleet::peer_call::PeerCall;
use crate::fleet::peer_reply::{Message, MissingKind, PeerReply, REVISION};
use crate::server::audit::Caller;
use crate::server::metrics::gather::{FindingsRequest, own_findings};
use crate::text::json;
use crate::tools;

const MAX_TIMEOUT: Duration = Duration::from_secs(300);

pub enum PeerQuestion {
    Call(Box<PeerCall>),
    Findings(FindingsRequest),
}

impl PeerQuestion {
    pub fn parse(bytes: &[u8]) -> Result<Self, String> {
        json::parse(bytes).map(Self::Call).or_else(|why| json::parse(bytes).map(Self::Findings).map_err(|_| why))
    }

    fn asker_revision(&self) -> Option<u32> {
        match self {
            Self::Call(call) => call.revision,
            Self::Findings(_) => Some(REVISION),
        }
    }
}

/// `None` if this node is not among those asked.
async fn answer(toolbox: &Toolbox, caller: &Caller, question: PeerQuestion) -> Option<PeerReply<Box<RawValue>>> {
    match question {
        PeerQuestion::Call(call) => run_call(toolbox, caller, *call).await,
        PeerQuestion::Findings(request) => give_findings(toolbox, request).await,
    }
}

async fn give_findings(toolbox: &Toolbox, request: FindingsRequest) -> Option<PeerReply<Box<RawValue>>> {
    let own = match toolbox.fleet().registry.own().await {
        Ok(own) => own,
        Err(error) => return Some(PeerReply::failed(error.to_string())),
    };
    if request.node_id.is_some_and(|node_id| node_id != own.node_id) {
        return None;
    }
    let deadline = Instant::now() + toolbox.timeout();
    Some(match own_findings(toolbox, own.name(), request.findings.max_bytes, deadline).await {
        Some(findings) => to_json(&findings).into(),
        None => PeerReply::failed("its findings cannot be read"),
    })
}

async fn run_call(toolbox: &Toolbox, caller: &Caller, call: PeerCall) -> Option<PeerReply<Box<RawValue>>> {
    let call = match toolbox.fleet().registry.own().await {
        Ok(own) => call.meant_for(&own)?,
        Err(error) => return Some(PeerReply::failed(error.to_string())),
    };
    if call.merge.is_some() && call.revision != Some(REVISION) {
        return Some(PeerReply::of_other_revision(Some(REVISION), call.revision));
    }
    let timeout = Duration::try_from_secs_f64(call.timeout_seconds).unwrap_or_default().min(MAX_TIMEOUT);
    let run = async |tool, arguments| {
        let context = toolbox.context(timeout, None).for_a_node(timeout);
        let valid = context.parse(tool, tools::conform_for_a_node(tool, arguments)?).await?;
        match call.merge {
            Some(request) => to_json(&valid.run_for_merge(context, request).await?),
            None => to_json(&valid.run(context).await?),
        }
    };
    Some(toolbox.audited(caller, &call.tool, call.arguments, run).await.into())
}

/// Answers a call that came over HTTP.
pub async fn answer_peer(toolbox: &Toolbox, caller: &Caller, question: PeerQuestion) -> Message {
    let asker_revision = question.asker_revision();
    let reply = answer(toolbox, caller, question).await;
    let not_meant = || PeerReply::Missing(MissingKind::Unreachable, "another node answers at its address".into());
    reply.unwrap_or_else(not_meant).message_for(asker_revision)
}

/// From now on, answers the calls that the link itself brings.
pub fn answer_over_link(toolbox: &Rc<Toolbox>) {
    let Some(link) = &toolbox.fleet().link else { return };
    let toolbox = toolbox.clone();
    link.answer_with(Box::new(move |asker, question| {
        let toolbox = toolbox.clone();
        let caller = Caller { caller: asker, credential: Some("peer") };
        Box::pin(async move {
            let reply = match PeerQuestion::parse(&question) {
                Ok(question) => {
                    let asker_revision = question.asker_revision();
                    answer(&toolbox, &caller, question).await?.message_for(asker_revision)
                }
                Err(error) => PeerReply::failed(format!("it cannot read the question: {error}")).message_for(None),
            };
            serde_json::to_vec(&reply).ok()
        })
    }));
}
