//! What ranks tell each other apart from data, and who is still in the job.

pub(crate) mod membership;
pub(crate) mod message;

#[cfg(test)]
mod loss;
#[cfg(test)]
mod machine;
#[cfg(test)]
mod rank_set;
#[cfg(test)]
mod simulation;
#[cfg(test)]
mod tree;
#[cfg(test)]
mod view;
