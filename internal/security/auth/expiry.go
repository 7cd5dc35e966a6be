package auth

import (
	"crypto/x509"
	"encoding/pem"
	"time"
)

// Expiries returns, for the keystore's and the truststore's path, when the first of the
// certificates that were loaded from it expires. It reads no file. The map must not be changed.
func (k *Keys) Expiries() map[string]time.Time { return *k.expiries.Load() }

func (f Files) expiries(c contents) map[string]time.Time {
	earliest := map[string]time.Time{}
	for path, text := range map[string][]byte{f.Chain: c[0], f.Trust: c[2]} {
		for block, rest := pem.Decode(text); block != nil; block, rest = pem.Decode(rest) {
			certificate, err := x509.ParseCertificate(block.Bytes)
			if err != nil {
				continue // such as the private key
			}
			if known, ok := earliest[path]; !ok || certificate.NotAfter.Before(known) {
				earliest[path] = certificate.NotAfter
			}
		}
	}
	return earliest
}
