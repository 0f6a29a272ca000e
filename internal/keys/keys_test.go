package keys

import (
	"math/rand/v2"
	"testing"
)

func TestSlotAgreesWithRedis(t *testing.T) {
	// As CLUSTER KEYSLOT answers.
	for key, want := range map[string]uint16{
		"123456789": 12739, "a": 15495, "{a}": 15495, "x{a}y": 15495, "{}": 15257, "}a{": 11710, "{{a}}": 10276, "a{": 14311, "a{}{b}": 15033, "é": 10180,
	} {
		if got := Slot(key); got != want {
			t.Errorf("Slot(%q) = %d, want %d", key, got, want)
		}
	}
}

// Two releases find each other's queues by these names.
func TestHelperNamesAreFormatOne(t *testing.T) {
	name := Space("app:").Name("order:42")
	for got, want := range map[string]string{
		name.Helper("queue"):                     "app:keyhold:{6jm}:queue:order:42",
		Space("app:").InSlot(name.Slot, "fence"): "app:keyhold:{6jm}:fence",
		name.Redisson("redisson_rwlock"):         "redisson_rwlock:{app:order:42}",
		Space("").Name("x{a}").Redisson("c"):     "c:x{a}",
	} {
		if got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestHelpersShareTheSlotOfAnyName(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	braces := func() string {
		text := make([]byte, random.IntN(9))
		for i := range text {
			text[i] = "{}ab:"[random.IntN(5)]
		}
		return string(text)
	}
	for range 10_000 {
		space := Space(braces())
		for space.Validate() != nil {
			space = Space(braces())
		}
		name := space.Name(braces())
		for _, key := range []string{name.Helper("queue"), space.InSlot(name.Slot, "fence")} {
			if Slot(key) != name.Slot {
				t.Fatalf("%q is not in the slot of %q", key, name.Key)
			}
		}
	}
}

func TestPrefixes(t *testing.T) {
	for prefix, valid := range map[Space]bool{
		"": true, "app:": true, "{app}:": true, "{{a}}": true, "{a}{}": true,
		"{": false, "}": false, "}{": false, "{{a}": false, "{}": false, "{}{a}": false,
	} {
		if err := prefix.Validate(); (err == nil) != valid {
			t.Errorf("Validate(%q) = %v", prefix, err)
		}
	}
}
