"""The script that counts a rate limit inside Redis.

A limit's whole count is one value, so losing it loses one window and can never skew a total. The
window is cut into a hundred slices, so a call's work is bounded whatever the traffic. A slice
expires a window after its last request, which wastes at most a hundredth of the limit.

Each reservation has a small key of its own that names its slice, and that Redis expires. That key
also makes every action safe to repeat.

A request that has been refused may *hold* its size against other processes, so that small requests
cannot starve it. The one that has waited longest holds, for as long as it keeps asking.

Times are milliseconds on the server's clock. The reply is the wait, or -1 if the caller's deadline
has passed. Then come the time, the window's requests and tokens, and the time until it is empty.
"""

SCRIPT = """
local action, id = ARGV[1], ARGV[2]
local per, reserved, used = tonumber(ARGV[3]), tonumber(ARGV[4]), tonumber(ARGV[5])
local request_limit, token_limit = tonumber(ARGV[6]), tonumber(ARGV[7])
local waited, deadline = tonumber(ARGV[8]), tonumber(ARGV[9])
local SLICES, HOLD = 100, 1000
local clock = redis.call('TIME')
local now = clock[1] * 1000 + clock[2] / 1000
if action == 'reserve' and now > deadline then return {-1, now} end

local function read(key)
  local packed = redis.call('GET', key)
  return packed and cmsgpack.unpack(packed)
end
local function write(key, value)
  redis.call('SET', key, cmsgpack.pack(value), 'PX', math.ceil(per) + HOLD)
end

local stored, own = read(KEYS[1]) or {{}}, read(KEYS[2])
local slices, hold, slice_of_own = {}, stored[2], nil
local NUMBER, EXPIRES, REQUESTS, TOKENS = 1, 2, 3, 4
for _, slice in ipairs(stored[1]) do
  if slice[EXPIRES] > now then
    slices[#slices + 1] = slice
    if own and own[NUMBER] == slice[NUMBER] then slice_of_own = slice end
  end
end
if hold and (hold.expires <= now or hold.id == id) then hold = nil end

local function add(requests, tokens, counted)
  local number, last = math.floor(now * SLICES / per), slices[#slices]
  if not last or last[NUMBER] < number then
    last = {number, 0, 0, 0}
    slices[#slices + 1] = last
  end
  last[EXPIRES] = math.max(last[EXPIRES], now + per)
  last[REQUESTS], last[TOKENS] = last[REQUESTS] + requests, last[TOKENS] + tokens
  write(KEYS[2], {last[NUMBER], 0, requests, counted})
end
local function change(field, by) slice_of_own[field] = math.max(slice_of_own[field] + by, 0) end

local function wait_for_room(requests, tokens)
  for _, slice in ipairs(slices) do
    requests, tokens = requests + slice[REQUESTS], tokens + slice[TOKENS]
  end
  local wait = 0
  for _, slice in ipairs(slices) do
    if requests <= (request_limit or requests) and tokens <= (token_limit or tokens) then
      return wait
    end
    requests, tokens = requests - slice[REQUESTS], tokens - slice[TOKENS]
    wait = slice[EXPIRES] - now
  end
  if requests > (request_limit or requests) or tokens > (token_limit or tokens) then
    return math.max(wait, HOLD / 4)  -- Only the hold is in the way.
  end
  return wait
end

local wait = 0
if action == 'reserve' and not own then
  local since = now - (waited or 0)
  local behind = hold and hold.since <= since
  wait = wait_for_room(behind and 2 or 1, reserved + (behind and hold.tokens or 0))
  if wait == 0 then
    add(1, reserved, reserved)
  elseif waited and not behind then
    hold = {id = id, tokens = reserved, since = since, expires = now + HOLD}
  end
elseif action == 'settle' then
  local counted = own and own[TOKENS] or reserved
  if slice_of_own then
    change(TOKENS, used - counted)
    own[TOKENS] = used
    write(KEYS[2], own)
  elseif used > counted then
    add(0, used - counted, used)
  end
elseif action == 'release' and slice_of_own then
  change(REQUESTS, -own[REQUESTS])
  change(TOKENS, -own[TOKENS])
  redis.call('DEL', KEYS[2])
end
if action ~= 'read' then write(KEYS[1], {slices, hold}) end

local requests, tokens, empty_in = 0, 0, 0
for _, slice in ipairs(slices) do
  requests, tokens = requests + slice[REQUESTS], tokens + slice[TOKENS]
  if slice[REQUESTS] + slice[TOKENS] > 0 then empty_in = slice[EXPIRES] - now end
end
return {math.min(math.ceil(wait), math.ceil(per)), now, requests, tokens, empty_in}
"""
