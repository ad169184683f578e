// The default module ids hash the checkout's absolute path, so that two checkouts would build different files.
module.exports = { optimization: { moduleIds: "natural" } };
