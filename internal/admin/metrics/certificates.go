package metrics

import (
	"context"
	"maps"
	"time"

	"github.com/kauri/kauri/internal/kafka/retry"
)

// rereadKeys runs until ctx ends. TLS files are otherwise read only for a new connection, so a
// quiet listener would go on showing the expiry of a certificate that has been replaced.
// A scrape must not read them, since their disk may hang.
func (m *Monitor) rereadKeys(ctx context.Context) {
	for retry.Sleep(ctx, time.Minute) {
		for _, keys := range m.Keys {
			keys.Config()
		}
	}
}

func (m *Monitor) collectCertificates(s scrape) {
	byFile := map[string]time.Time{} // listeners may share a file
	for _, keys := range m.Keys {
		maps.Copy(byFile, keys.Expiries())
	}
	expiry := s.series("certificate_expiry_timestamp_seconds", "When the first certificate of a keystore or truststore expires.", "file")
	for file, at := range byFile {
		expiry(at.Unix(), asLabel(file))
	}
}
