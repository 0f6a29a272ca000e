package testenv_test

import (
	"errors"
	"regexp"
	"testing"

	"github.com/keyhold-go/keyhold/integration/testenv"
)

func TestWhatWasAskedForFailsAndIsNeverSkipped(t *testing.T) {
	if testing.Short() {
		t.Skip("it looks for Docker")
	}
	for name, tc := range map[string]struct{ backend, image, want string }{
		"unknown backend":   {backend: "podman", want: `"podman"`},
		"no local server":   {backend: "local", want: "no redis-server"},
		"image not present": {image: "localhost/keyhold-test:absent", want: "pulling is off|Docker is not available"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Setenv("PATH", t.TempDir())
			t.Setenv("KEYHOLD_TEST_NO_PULL", "1")
			t.Setenv("KEYHOLD_TEST_BACKEND", tc.backend)
			t.Setenv("KEYHOLD_TEST_IMAGE", tc.image)
			_, err := testenv.Open(t.Context(), testenv.Auto)
			if err == nil || errors.Is(err, testenv.ErrNoBackend) || !regexp.MustCompile(tc.want).MatchString(err.Error()) {
				t.Fatalf("got %v, want an error that says %s", err, tc.want)
			}
		})
	}
}
