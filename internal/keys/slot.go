package keys

import (
	"strconv"
	"strings"
	"sync"
)

// Slots is the number of slots in a Redis Cluster.
const Slots = 16384

// Slot returns the cluster slot of key. go-redis keeps its own function private.
func Slot(key string) uint16 {
	var crc uint16
	for _, c := range []byte(hashed(key)) {
		crc = crc<<8 ^ crcTable[byte(crc>>8)^c]
	}
	return crc % Slots
}

// hashed returns the hash tag of key, or all of it if it has none.
func hashed(key string) string {
	_, rest, _ := strings.Cut(key, "{")
	if inner, _, closed := strings.Cut(rest, "}"); closed && inner != "" {
		return inner
	}
	return key
}

// crcTable is CRC-16/XMODEM.
var crcTable = func() (table [256]uint16) {
	for i := range table {
		crc := uint16(i) << 8
		for range 8 {
			crc = crc<<1 ^ 0x1021*(crc>>15)
		}
		table[i] = crc
	}
	return table
}()

// tag returns the smallest base-36 number that hashes to slot. It is part of
// the stored format.
func tag(slot uint16) string { return tags()[slot] }

var tags = sync.OnceValue(func() *[Slots]string {
	var table [Slots]string
	var buffer [8]byte
	for n, found := uint64(0), 0; found < Slots; n++ {
		text := strconv.AppendUint(buffer[:0], n, 36)
		if slot := Slot(string(text)); table[slot] == "" {
			table[slot] = string(text)
			found++
		}
	}
	return &table
})
