//! A controller carrying out a task: the same planning, runner and journal as on the command line.

use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use tokio::sync::{mpsc, oneshot};

use super::controller::{ClusterController, Task};
use super::publisher::EventPublisher;
use super::upgrades::is_upgrade;
use crate::app::connect::Connections;
use crate::app::failure::{Exit, Failure};
use crate::app::journals;
use crate::app::planning::{
    awaits_a_decision, check_and_resume, make_plan, new_roll_id, refuse_blockers, warn_if_cloud_only,
};
use crate::app::process::{STOP_PATIENCE, runner_name, shell};
use crate::app::socket::{Accepted, Verb};
use crate::journal::Store;
use crate::ports::Holder;
use crate::roll::actor::Actor;
use crate::roll::estimate::paces;
use crate::roll::event::Event;
use crate::roll::ids::RollId;
use crate::roll::state::{Roll, Status};
use crate::roll::strategy::Strategy;
use crate::runner::{Order, Runner};

const REFRESH: Duration = Duration::from_millis(500);

/// What a task comes to.
enum Course {
    Answer(Accepted),
    Run(Box<Connections>, RollId, Vec<Event>),
}

fn answer(task: &mut Task, answer: Result<Accepted, &Failure>) {
    task.reply.take().map(|reply| reply.send(answer.map_err(|failure| Failure::new(failure.exit, &failure.message))));
}

impl ClusterController {
    /// The outer error ends the term: the journal may no longer be as this process knows it.
    pub async fn carry_out(&self, store: &mut Store, mut task: Task) -> Result<Result<(), Failure>, Failure> {
        let course = tokio::select! {
            course = self.prepare(store, &task) => course,
            () = self.yielding() => return Ok(Ok(())),
        };
        match course {
            Ok(Course::Run(link, id, opening)) => {
                let ended = self.roll(store, *link, id, opening, &mut task).await;
                self.is_rolling.set(false);
                ended.inspect_err(|failure| answer(&mut task, Err(failure))).map(Ok)
            }
            Ok(Course::Answer(accepted)) => {
                self.publish(|_| {});
                answer(&mut task, Ok(accepted));
                Ok(Ok(()))
            }
            Err(failure) => {
                answer(&mut task, Err(&failure));
                Ok(Err(failure))
            }
        }
    }

    async fn prepare(&self, store: &mut Store, task: &Task) -> Result<Course, Failure> {
        self.catch_up(store).await?;
        let (by, latest) = (task.by.clone(), self.board.borrow().roll.clone());
        let is_undone = |roll: &Roll| roll.given_up.is_empty() && roll.outstanding() == roll.left_behind;
        let open = latest.clone().filter(|roll| {
            !roll.status().is_final()
                || (task.verb == Verb::Abort && roll.status() == Status::Aborted && !is_undone(roll))
        });
        let Some(mut roll) = open.filter(|roll| task.is_for(&roll.id)) else {
            return if task.verb == Verb::Roll {
                self.plan(task, latest.as_ref()).await
            } else {
                Ok(Course::Answer(Accepted { roll: None }))
            };
        };
        let event = match task.verb {
            Verb::Pause => Event::Paused { by },
            Verb::Abort => Event::AbortRequested { by, strategy: task.settings.strategy(&roll.standing_strategy())? },
            Verb::Roll
                if awaits_a_decision(&roll) || task.settings.selection() != roll.spec.selection || is_upgrade(&by) =>
            {
                return Err(Failure::new(
                    Exit::Busy,
                    format!("roll {} is unfinished ({}); resume or abort it", roll.id, roll.status()),
                ));
            }
            // Another process may have paused it since the daemon chose to go on.
            Verb::Resume
                if task.reply.is_none()
                    && !roll.status().is_active()
                    && roll.paused_by() != Some(&Actor::WindowEnd) =>
            {
                return Ok(Course::Answer(Accepted { roll: None }));
            }
            Verb::Roll | Verb::Resume => return self.take_up(task, &roll).await,
        };
        let entry = journals::record(store, &mut roll, event, self.now()).await?;
        self.board.borrow_mut().roll = Some(roll);
        self.announce(&entry);
        Ok(Course::Answer(Accepted { roll: Some(entry.roll) }))
    }

    async fn plan(&self, task: &Task, latest: Option<&Roll>) -> Result<Course, Failure> {
        let link =
            self.connector.link(&self.cluster(), task.settings.strategy(&Strategy::default())?.cloud_only).await?;
        let draft =
            make_plan(&link, &task.settings, &latest.map(paces).unwrap_or_default(), task.by.clone(), false).await?;
        refuse_blockers(&draft.plan)?;
        Ok(if draft.plan.has_work() {
            Course::Run(Box::new(link), new_roll_id(self.now()), draft.opening)
        } else {
            Course::Answer(Accepted { roll: None })
        })
    }

    async fn take_up(&self, task: &Task, roll: &Roll) -> Result<Course, Failure> {
        let cluster = self.cluster();
        let mut strategy = task.settings.strategy(&if roll.status() == Status::Aborting {
            roll.strategy.clone()
        } else {
            roll.standing_strategy()
        })?;
        // A roll keeps its settings, but hooks that came from the daemon's file can only be mended there.
        let own = cluster.settings.strategy(&Strategy::default())?;
        shell(&self.folder, [&own])?;
        if roll.halt().is_some() && matches!(roll.spec.by, Actor::Daemon | Actor::ThroughDaemon(_)) {
            (strategy.validation_command, strategy.rules.hooks) =
                (own.validation_command.clone(), own.rules.hooks.clone());
            strategy.groups.iter_mut().for_each(|(name, rules)| rules.hooks = own.rules_of(name, name).hooks.clone());
        }
        self.keep_upgrade_scripts(roll).await?;
        let link = self.connector.link(&cluster, strategy.cloud_only).await?;
        let opening = check_and_resume(&link, roll, task.by.clone(), strategy).await?;
        Ok(Course::Run(Box::new(link), roll.id.clone(), opening))
    }

    /// Windows bind only a roll that the daemon itself set going.
    fn hold_outside_windows(&self) {
        let (now, mut board) = (self.now(), self.board.borrow_mut());
        let is_own = board.roll.as_ref().is_some_and(|roll| roll.set_going_by == Actor::Daemon);
        board.hold = (is_own && self.cluster().next_opening(now) > now).then_some(Actor::WindowEnd);
    }

    async fn roll(
        &self,
        store: &Store,
        mut link: Connections,
        id: RollId,
        opening: Vec<Event>,
        task: &mut Task,
    ) -> Result<(), Failure> {
        warn_if_cloud_only(opening.iter().filter_map(Event::strategy).any(|strategy| strategy.cloud_only));
        link.ports.shell = shell(&self.folder, opening.iter().filter_map(Event::strategy))?;
        let ((orders, mut inbox), (node_events, mut unsent)) = (mpsc::unbounded_channel(), mpsc::channel(256));
        let (began, opened) = oneshot::channel();
        let mut journal = EventPublisher {
            store: store.clone(),
            controller: self,
            link: &link,
            orders: orders.clone(),
            node_events,
            began: Some(began),
        };
        let runner = Runner::new(
            &link.ports,
            &mut journal,
            &self.board,
            Holder { roll: id.clone(), runner: runner_name() },
            link.own_host.clone(),
        );
        self.board.borrow_mut().hold = None;
        let run = async {
            runner.take_lease().await?;
            self.is_rolling.set(true);
            Ok(runner.run(opening, &mut inbox).await?)
        };
        let show = async {
            if opened.await.is_ok() {
                self.note_trouble(None);
                answer(task, Ok(Accepted { roll: Some(id.clone()) }));
            }
            loop {
                self.hold_outside_windows();
                self.publish(|_| {});
                tokio::time::sleep(REFRESH).await;
            }
        };
        let stop = async {
            self.yielding().await;
            if self.is_rolling.get() && orders.send(Order { event: Event::Interrupted, reply: None }).is_ok() {
                tokio::time::sleep(STOP_PATIENCE).await;
            }
        };
        let mut relayed = FuturesUnordered::new();
        let ended = {
            let (mut run, mut show, mut stop) = (std::pin::pin!(run), std::pin::pin!(show), std::pin::pin!(stop));
            let (mut queue, mut telling) = (self.queue.lock().await, std::pin::pin!(self.tell_nodes(&mut unsent)));
            loop {
                tokio::select! {
                    biased;
                    () = &mut show => {}
                    ended = &mut run => break ended,
                    () = &mut stop => break Ok(()),
                    Some(task) = queue.recv() => relayed.push(self.relay(task, &orders, &id)),
                    Some(()) = relayed.next() => {}
                    () = &mut telling => {}
                }
            }
        };
        self.is_rolling.set(false);
        drop(inbox);
        relayed.collect::<()>().await;
        if ended.is_ok() {
            answer(task, Ok(Accepted { roll: Some(id.clone()) }));
        }
        self.publish(|_| {});
        self.tell_last(&mut unsent).await;
        ended
    }

    /// A task that comes while a runner is at work.
    async fn relay(&self, mut task: Task, orders: &mpsc::UnboundedSender<Order>, id: &RollId) {
        let (by, latest) =
            (task.by.clone(), self.board.borrow().roll.as_ref().map(|roll| (roll.strategy.clone(), roll.status())));
        let (strategy, status) = latest.unwrap_or((Strategy::default(), Status::Running));
        let event = match task.verb {
            _ if !task.is_for(id) => Ok(None),
            Verb::Pause => Ok(Some(Event::Paused { by })),
            Verb::Abort => task
                .settings
                .strategy(&strategy)
                .map(|strategy| Some(Event::AbortRequested { by, strategy }))
                .map_err(Failure::from),
            Verb::Resume
                if status.is_active() && task.settings.strategy(&strategy).is_ok_and(|asked| asked == strategy) =>
            {
                Ok(None)
            }
            Verb::Roll | Verb::Resume => Err(Failure::new(
                Exit::Busy,
                format!("the daemon is running roll {id}; pause it first, or wait for its end"),
            )),
        };
        let result = match event {
            Ok(Some(event)) => {
                let (reply, obeyed) = oneshot::channel();
                let _ = orders.send(Order { event, reply: Some(reply) });
                let Ok(result) = obeyed.await else { return };
                result.map_err(|why| Failure::new(Exit::Busy, why))
            }
            other => other.map(drop),
        };
        self.publish(|_| {});
        answer(&mut task, result.as_ref().map(|()| Accepted { roll: Some(id.clone()) }));
    }
}
