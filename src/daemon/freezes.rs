//! `freeze` and `unfreeze` in the daemon. They need neither the journal's lock nor the queue of commands, so they work
//! while a roll is being planned, and on a replica that does not lead.

use super::context::{ClusterContext, require_meant_for};
use crate::app::failure::Failure;
use crate::app::socket::{FreezeCommand, Frozen, Response};
use crate::config::{freeze_from_request, roll_in_request};
use crate::roll::text::printable;

pub async fn answer(context: &ClusterContext, command: FreezeCommand) -> Response {
    carry_out(context, command).await.map_or_else(|failure| Response::Command(Err(failure)), Response::Frozen)
}

async fn carry_out(context: &ClusterContext, command: FreezeCommand) -> Result<Frozen, Failure> {
    if let FreezeCommand::Freeze { body, .. } | FreezeCommand::Unfreeze { body, .. } = &command {
        let meant = roll_in_request(body.as_bytes())?;
        require_meant_for(meant.as_ref(), context.board.borrow().roll.as_ref().map(|roll| &roll.id))?;
    }
    let (freeze, news) = match command {
        FreezeCommand::Show => return Ok(Frozen { freezes: context.freezes(), ended: None }),
        FreezeCommand::Freeze { by, body } => {
            let freeze = freeze_from_request(body.as_bytes(), by, context.now())?;
            (Some(freeze.clone()), format!("the cluster is {freeze}"))
        }
        FreezeCommand::Unfreeze { by, .. } => (None, format!("{by} has unfrozen the cluster")),
    };
    let ended = context.stored_freeze.write(freeze, context.now()).await?;
    tracing::info!("{}", printable(&news));
    context.publish(|_| {});
    context.reconsider.notify_one();
    Ok(Frozen { freezes: context.freezes(), ended })
}
