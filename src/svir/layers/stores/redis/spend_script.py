"""The script that counts spending inside Redis. An account has three keys, and none expires.

1. The total, which is settled plus reserved. It is all that the first release knows.
2. A hash of what each id counts towards the total. A reservation is its amount and the cost of its
   input, and a settlement is its amount alone. The field `reserved` has the reservations' sum.
3. A sorted set of those ids, by when a reservation lapses or a settlement's record is dropped.

A settlement's record makes it safe to send again when its reply is lost. The caller has it dropped
as soon as the reply comes, so an account with no running calls is usually only its total.

An amount is text: whole dollars, a point, and a fraction of fifteen digits that is added to them.
So a refund of 25 cents is -1 and .75. Lua's numbers are floats, in which each part stays exact.

The reply is 1 if the update was made, 0 if a reservation does not fit, or -1 if the caller's
deadline has passed. Then come the server's time in milliseconds, and the settled and reserved sums.
"""

SCRIPT = """
local TOTAL, LEASES, EXPIRIES = KEYS[1], KEYS[2], KEYS[3]
local action, id, amount, limit, input = ARGV[1], ARGV[2], ARGV[3], ARGV[4], ARGV[5]
local lease, remembered, deadline = tonumber(ARGV[6]), tonumber(ARGV[7]), tonumber(ARGV[8])
local clock = redis.call('TIME')
local now = clock[1] * 1000 + clock[2] / 1000
if (action == 'reserve' or action == 'adjust') and now > deadline then return {-1, now} end

local ONE, ZERO = 1e15, {0, 0}
local function parse(text)
  if not text then return ZERO end
  local whole, fraction = string.match(text, '^(%-?%d+)%.(%d+)$')
  if not whole or #fraction ~= 15 then error('An amount is damaged.') end
  return {tonumber(whole), tonumber(fraction)}
end
local function format(a) return string.format('%.0f.%015.0f', a[1], a[2]) end
local function carry(whole, fraction)
  if fraction >= ONE then return {whole + 1, fraction - ONE} end
  if fraction < 0 then return {whole - 1, fraction + ONE} end
  return {whole, fraction}
end
local function plus(a, b) return carry(a[1] + b[1], a[2] + b[2]) end
local function minus(a, b) return carry(a[1] - b[1], a[2] - b[2]) end
local function is_negative(a) return a[1] < 0 end
local function at_least_zero(a) return is_negative(a) and ZERO or a end

local total = parse(redis.call('GET', TOTAL))
if is_negative(total) then error('An amount is damaged.') end
local reserved = parse(redis.call('HGET', LEASES, 'reserved'))
-- The total is below the reservations if somebody has deleted it to start again.
local settled, has_changed = at_least_zero(minus(total, reserved)), false

local function read(id)
  return string.match(redis.call('HGET', LEASES, id) or '', '^(%S+) ?(%S*)$')
end
local function write(id, record, milliseconds)
  redis.call('HSET', LEASES, id, record)
  redis.call('ZADD', EXPIRIES, now + milliseconds, id)
  has_changed = true
end
local function forget(id)
  redis.call('HDEL', LEASES, id)
  redis.call('ZREM', EXPIRIES, id)
end
local function subtract(id)
  local counted, input = read(id)
  if input == '' then
    settled = minus(settled, parse(counted))
  elseif input then
    reserved = at_least_zero(minus(reserved, parse(counted)))
  end
end
local function settle(id, amount)
  subtract(id)
  local before = settled
  settled = at_least_zero(plus(settled, parse(amount)))
  write(id, format(minus(settled, before)), remembered)
end

for _, expired in ipairs(redis.call('ZRANGEBYSCORE', EXPIRIES, '-inf', now)) do
  local _, input = read(expired)
  if input and input ~= '' then settle(expired, input) else forget(expired) end
end

local result = 1
if action == 'reserve' then
  local wanted = plus(plus(settled, reserved), parse(amount))
  if limit ~= '' and not read(id) and is_negative(minus(parse(limit), wanted)) then
    result = 0
  else
    subtract(id)
    settled, reserved = at_least_zero(settled), plus(reserved, parse(amount))
    write(id, amount .. ' ' .. input, lease)
  end
elseif action == 'settle' or action == 'adjust' then
  settle(id, amount)
elseif action == 'forget' then
  forget(id)
end

if has_changed then
  redis.call('SET', TOTAL, format(plus(settled, reserved)))
  if reserved[1] == 0 and reserved[2] == 0 then
    redis.call('HDEL', LEASES, 'reserved')
  else
    redis.call('HSET', LEASES, 'reserved', format(reserved))
  end
end
return {result, now, format(settled), format(reserved)}
"""
