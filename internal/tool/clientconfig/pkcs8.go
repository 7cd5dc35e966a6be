package clientconfig

import (
	"bytes"
	"crypto"
	"crypto/cipher"
	"crypto/des"
	"crypto/sha1"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/asn1"
	"errors"
	"math/big"
	"slices"

	"github.com/youmark/pkcs8"
	"golang.org/x/text/encoding/unicode"
)

var (
	oidPBES2       = asn1.ObjectIdentifier{1, 2, 840, 113549, 1, 5, 13}
	oidSHA1And3DES = asn1.ObjectIdentifier{1, 2, 840, 113549, 1, 12, 1, 3}

	errDamagedKey = errors.New("its encrypted key is damaged")
)

// maxIterations is Java's bound on the work of deriving a key from a password.
const maxIterations = 5_000_000

// decryptPKCS8 takes PBES2, which OpenSSL writes by default, and PBE-SHA1-3DES, which
// is what Java clients have long needed and the library lacks.
func decryptPKCS8(der []byte, password string) (crypto.PrivateKey, error) {
	var encrypted struct {
		Scheme pkix.AlgorithmIdentifier
		Data   []byte
	}
	_, err := asn1.Unmarshal(der, &encrypted)
	switch {
	case err != nil:
		return nil, errDamagedKey
	case encrypted.Scheme.Algorithm.Equal(oidPBES2):
		return decryptPBES2(der, password)
	case encrypted.Scheme.Algorithm.Equal(oidSHA1And3DES):
		return decrypt3DES(encrypted.Scheme.Parameters.FullBytes, encrypted.Data, password)
	}
	return nil, errors.New("its key is encrypted by a scheme that kauri lacks; encrypt it anew with 'openssl pkcs8 -topk8'")
}

func decryptPBES2(der []byte, password string) (key crypto.PrivateKey, err error) {
	defer func() {
		// The library hands the lengths of the IV and the data to package cipher unchecked, which panics at bad ones.
		if recover() != nil {
			key, err = nil, errDamagedKey
		}
	}()
	if key, _, err = pkcs8.ParsePrivateKey(der, []byte(password)); err != nil {
		return nil, errKeyPassword
	}
	return key, nil
}

func decrypt3DES(parameters, data []byte, password string) (crypto.PrivateKey, error) {
	var kdf pkcs12KDF
	if _, err := asn1.Unmarshal(parameters, &kdf); err != nil || kdf.Iterations > maxIterations || len(data)%des.BlockSize != 0 {
		return nil, errDamagedKey
	}
	wide, err := unicode.UTF16(unicode.BigEndian, unicode.IgnoreBOM).NewEncoder().Bytes([]byte(password + "\x00"))
	if err != nil {
		return nil, errKeyPassword
	}
	const forKey, forIV, keyBytes = 1, 2, 24
	block, err := des.NewTripleDESCipher(kdf.derive(wide, forKey, keyBytes))
	if err != nil {
		return nil, err
	}
	padded := make([]byte, len(data))
	cipher.NewCBCDecrypter(block, kdf.derive(wide, forIV, des.BlockSize)).CryptBlocks(padded, data)
	key, err := x509.ParsePKCS8PrivateKey(padded) // which ignores the padding after the key
	if err != nil {
		return nil, errKeyPassword
	}
	return key, nil
}

// A pkcs12KDF derives bytes from a password with SHA-1, as in RFC 7292, appendix B.2.
type pkcs12KDF struct {
	Salt       []byte
	Iterations int
}

func (k pkcs12KDF) derive(password []byte, purpose byte, size int) (derived []byte) {
	input := slices.Concat(fillBlocks(k.Salt), fillBlocks(password))
	for len(derived) < size {
		sum := sha1.Sum(slices.Concat(fillBlocks([]byte{purpose}), input))
		for range k.Iterations - 1 {
			sum = sha1.Sum(sum[:])
		}
		derived = append(derived, sum[:]...)

		// Each block of the input, as a number, grows by the repeated sum and 1, and drops its carry.
		step := new(big.Int).SetBytes(fillBlocks(sum[:]))
		step.Add(step, big.NewInt(1))
		for block := range slices.Chunk(input, sha1.BlockSize) {
			grown := new(big.Int).Add(new(big.Int).SetBytes(block), step)
			copy(block, grown.FillBytes(make([]byte, 1+sha1.BlockSize))[1:])
		}
	}
	return derived[:size]
}

// fillBlocks repeats a pattern up to a whole number of SHA-1's blocks.
func fillBlocks(pattern []byte) []byte {
	if len(pattern) == 0 {
		return nil
	}
	size := (len(pattern) + sha1.BlockSize - 1) / sha1.BlockSize * sha1.BlockSize
	return bytes.Repeat(pattern, size/len(pattern)+1)[:size]
}
