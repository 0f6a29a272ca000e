package keys

import (
	"cmp"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
)

// Slots is the number of slots in a Redis Cluster.
const Slots = 16384

// Slot returns the cluster slot of key. go-redis keeps its own function private.
func Slot(key string) uint16 { return crc([]byte(hashed(key))) % Slots }

// crc is CRC-16/XMODEM, a byte at a time.
func crc(data []byte) (sum uint16) {
	for _, c := range data {
		x := sum>>8 ^ uint16(c)
		x ^= x >> 4
		sum = sum<<8 ^ x<<12 ^ x<<5 ^ x
	}
	return sum
}

// hashed returns the hash tag of key, or all of it if it has none.
func hashed(key string) string {
	_, rest, _ := strings.Cut(key, "{")
	if inner, _, closed := strings.Cut(rest, "}"); closed && inner != "" {
		return inner
	}
	return key
}

// tag returns the smallest base-36 number that hashes to slot. It is part of
// the stored format.
func tag(slot uint16) string {
	if known := tags.text[slot].Load(); known != nil {
		return *known
	}
	tags.Lock()
	defer tags.Unlock()
	var buffer [8]byte
	for ; tags.first[slot] == 0; tags.next++ {
		hit := &tags.first[crc(strconv.AppendUint(buffer[:0], uint64(tags.next), 36))%Slots]
		*hit = cmp.Or(*hit, tags.next+1)
	}
	text := strconv.FormatUint(uint64(tags.first[slot]-1), 36)
	tags.text[slot].Store(&text)
	return text
}

// tags is searched only as far as is needed, which spares a short-lived process
// nine tenths of the work.
var tags struct {
	text [Slots]atomic.Pointer[string]

	sync.Mutex               // guards the fields below
	first      [Slots]uint32 // one more than each slot's number; 0 if not yet found
	next       uint32
}
