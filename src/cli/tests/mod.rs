mod released;
mod remedies;
