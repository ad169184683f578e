"""The limits of a trial, and the guards that keep users' hooks from having side effects."""
