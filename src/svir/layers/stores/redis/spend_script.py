"""The script that counts spending inside Redis.

A total is dollars as text, with fifteen places, under a key that never expires. Lua's numbers are
floats, so it is added in two parts that each stay exact. A reservation has a key of its own until
it is settled, which makes every action safe to repeat.

The reply is 1 if it fits, 0 if not, or -1 if the caller's deadline has passed. Then come the
server's time in milliseconds, and the total.
"""

SCRIPT = """
local action, amount, limit, deadline = ARGV[1], ARGV[2], ARGV[3], tonumber(ARGV[4])
local ONE, RESERVATION_SECONDS = 1e15, 7 * 86400
local clock = redis.call('TIME')
local now = clock[1] * 1000 + clock[2] / 1000
if action == 'reserve' and now > deadline then return {-1, now, ''} end

local function parse(text)
  local whole, fraction = string.match(text, '^(%d+)%.(%d+)$')
  if not whole or #fraction ~= 15 then error('A total is damaged.') end
  return tonumber(whole), tonumber(fraction)
end
local whole, fraction = parse(redis.call('GET', KEYS[1]) or '0.000000000000000')
local function add(text, sign)
  local more, more_fraction = parse(text)
  whole, fraction = whole + sign * more, fraction + sign * more_fraction
  if fraction >= ONE then whole, fraction = whole + 1, fraction - ONE end
  if fraction < 0 then whole, fraction = whole - 1, fraction + ONE end
  if whole < 0 then whole, fraction = 0, 0 end
end
local function total() return string.format('%.0f.%015.0f', whole, fraction) end

local reserved = redis.call('GET', KEYS[2])
if action == 'reserve' and not reserved then
  add(amount, 1)
  if limit ~= '' then
    local most, most_fraction = parse(limit)
    if whole > most or (whole == most and fraction > most_fraction) then return {0, now, ''} end
  end
  redis.call('SET', KEYS[2], amount, 'EX', RESERVATION_SECONDS)
  redis.call('SET', KEYS[1], total())
elseif action == 'settle' and reserved then
  add(amount, 1)
  add(reserved, -1)
  redis.call('SET', KEYS[1], total())
  redis.call('DEL', KEYS[2])
end
return {1, now, total()}
"""
