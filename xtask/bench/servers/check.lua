-- For wrk: compares every body with the first argument, and prints the rate, the failures and percentiles.
local threads = {}

function setup(thread)
    table.insert(threads, thread)
end

function init(arguments)
    expected, wrong = arguments[1], 0
end

function response(status, _, body)
    if status ~= 200 or body ~= expected then wrong = wrong + 1 end
end

function done(summary, latency)
    local errors = summary.errors
    local failures = threads[1]:get("wrong") + errors.connect + errors.read + errors.write + errors.timeout
    print(string.format("rate %f, failures %d", summary.requests / summary.duration * 1e6, failures))
    for _, rank in ipairs({ 50, 99, 99.9 }) do
        print(string.format("p%g %d", rank, latency:percentile(rank)))
    end
end
