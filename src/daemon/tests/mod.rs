mod controller;
mod released;
